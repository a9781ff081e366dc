"""What an environment allows. The collector, the checker and the report all go by this record."""

from typing import NamedTuple


class Traits(NamedTuple):
    hardware: bool = False  # there is one copy, in the caller's process, and it must not wait
    repeats: bool = True  # on a seed. Only then may an episode be replayed, or a job run again.
    copies_interfere: bool = False  # within a process
    shares_state: bool = False  # using one copy spoils the unfinished episodes of the others


HARDWARE = Traits(hardware=True, repeats=False)
