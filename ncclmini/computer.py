"""How much memory the computer that runs the simulator has. It decides only what is refused, never a result."""

import os
from contextlib import suppress
from pathlib import Path

ASSUMED_MEMORY = 8 << 30  # where the system does not say: on Windows, and in a browser
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_size() -> int:
    """In bytes. A container may have less than the computer."""
    size = 0
    with suppress(AttributeError, ValueError, OSError):
        size = os.sysconf("SC_PAGE_SIZE") * max(os.sysconf("SC_PHYS_PAGES"), 0)
    size = size or ASSUMED_MEMORY
    for limit in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            size = min(size, int(Path(limit).read_bytes()))
    return size
