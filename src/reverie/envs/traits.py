"""What an environment allows. The collector, the checker and the report all go by this record."""

from typing import Literal, NamedTuple


class Traits(NamedTuple):
    hardware: bool = False  # there is one copy, in the caller's process, and it must not wait
    repeats: bool = True  # on a seed. Only then may an episode be replayed, or a job run again.
    copies_interfere: bool = False  # within a process
    shares_state: bool = False  # using one copy spoils the unfinished episodes of the others
    batch: Literal["", "vector", "jax"] = ""  # the kind, if the factory makes several copies as one
    batch_size: int = 1  # the copies that step together even if only one is wanted
    resets_itself: bool = False  # so that a copy cannot be reset alone


NO_SEEDS = (
    "is a batch that takes no seed for a single episode, so a run that is stopped goes on with new "
    "episodes, and is not exact"
)
HARDWARE = Traits(hardware=True, repeats=False)
