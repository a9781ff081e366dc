"""What the machine allows this process: memory, and open files."""

import contextlib
import math
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from reverie.core.errors import InputError

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse a `size` in bytes that is over half of what this process may use."""
    total = min([psutil.virtual_memory().total, *_quotas()])
    if size > total / 2:
        raise InputError(
            f"{what} would take about {size / 1e9:,.0f} GB, and this machine has "
            f"{total / 1e9:,.0f} GB. {remedy}"
        )


def _quotas() -> Iterator[float]:
    """The memory limits of `ulimit`, and of this process's control groups and all above them."""
    soft = resource.getrlimit(resource.RLIMIT_AS)[0]
    yield math.inf if soft == resource.RLIM_INFINITY else soft
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "memory" in controllers.split(","):
            root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            innermost = Path(path.lstrip("/"))
            for group in innermost, *innermost.parents:
                with contextlib.suppress(OSError, ValueError):
                    yield int((_CGROUPS / root / group / name).read_text())


def allow_open_files(count: int) -> None:
    """Raise the soft limit to this count, as far as the hard one goes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
