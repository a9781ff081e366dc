"""The ways in which a command ends badly. Each has its own exit status."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input is wrong. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """The run failed: the environment raised, a worker kept dying, or training diverged."""


class EnvError(InputError, RunError):
    """A fault of the user's environment, which would stop a run and was found before it."""


class OutOfSteps(RunError):
    """What is left of the budget of steps does not allow the play that was asked for."""


class Stopped(KeyboardInterrupt):
    """A signal asked the program to stop."""


def suggestion(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them when none is near."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.6)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(names)}."


def plural(count: int, noun: str) -> str:
    """A count with its noun, such as "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
