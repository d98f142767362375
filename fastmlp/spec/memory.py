"""How much memory this process may still take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroups 2 and 1, by controller: the file of the limit, and the lines of memory.stat that count memory
# which cannot be reclaimed. Pages of files are not among them, mapped or not.
_ACCOUNTS = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def _own_cgroups() -> Iterator[tuple[str, Path]]:
    """The controller and folder of the process's cgroup and of each one above it."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller in _ACCOUNTS:
            own = Path(path.lstrip("/"))
            yield from ((controller, CGROUP_ROOT / controller / level) for level in (own, *own.parents))


def _room_in_cgroups() -> Iterator[int]:
    for controller, folder in _own_cgroups():
        limit_file, counted = _ACCOUNTS[controller]
        with contextlib.suppress(OSError, ValueError):  # a level that a container hides, or "max"
            limit = int((folder / limit_file).read_text())
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield max(limit - sum(int(usage.get(name, 0)) for name in counted), 0)


def _free_memory() -> int:
    import psutil  # which reports the host's memory, even in a container

    return int(min([psutil.virtual_memory().available, *_room_in_cgroups()]))


def has_room(size: int) -> bool:
    return size <= _free_memory()


def require_memory(size: int, purpose: str) -> None:
    """Refuse `size` bytes at once if the machine has not got them, rather than be killed later."""
    if size >= 2**28 and not has_room(size):
        free = _free_memory() / 2**30
        raise MemoryError(f"{purpose} needs {size / 2**30:,.1f} GiB of memory, and {free:,.1f} GiB is free")
