"""The limits that a container or a batch system sets on this process."""

from collections.abc import Iterator
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _mount_of(controller: str) -> Path:
    """In version 1. A folder may name several controllers, in another order than MEMBERSHIP's."""
    folders = (path for path in CGROUP.glob("*") if controller in path.name.split(","))
    return next(folders, CGROUP / controller)


def control_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group around this process that sets a limit.

    A container's limits are at the root of its view; those of Slurm or systemd are further down.
    """
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount = _mount_of(controller) if controllers else CGROUP
        innermost = Path(group.lstrip("/"))
        for folder in (innermost, *innermost.parents):
            words = " ".join(_read(mount / folder / name) for name in names).split()
            if words and all(word.isdigit() for word in words):  # no limit is "max" or -1
                yield [int(word) for word in words]
