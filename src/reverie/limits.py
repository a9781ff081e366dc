"""Refusing what cannot fit in memory, before any of it is allocated."""

import contextlib
from pathlib import Path

import psutil

from reverie.errors import InputError

_QUOTAS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def require_memory(size: float, what: str, remedy: str) -> None:
    """`size` is in bytes. It may be at most half of the machine's, or its container's, memory."""
    total = psutil.virtual_memory().total
    for quota in _QUOTAS:
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(quota).read_text()))
    if size > total / 2:
        raise InputError(
            f"{what} would take about {size / 1e9:,.0f} GB, and this machine has "
            f"{total / 1e9:,.0f} GB. {remedy}"
        )
