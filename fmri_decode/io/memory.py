"""Find how much RAM this process may use."""

import os
from pathlib import Path

import psutil

CONTROL_GROUPS = Path("/sys/fs/cgroup")


def ram_limit() -> int:
    """Give the least of the machine's RAM, Slurm's grant and the limits of this process's control groups."""
    limits = [psutil.virtual_memory().total, *_control_group_limits()]
    megabytes = os.environ.get("SLURM_MEM_PER_NODE", "")
    if megabytes.isdecimal() and int(megabytes):
        limits.append(int(megabytes) << 20)
    return min(limits)


def size(n_bytes: float) -> str:
    """Write a number of bytes for people to read."""
    scale, unit = (1e9, "GB") if n_bytes >= 1e9 else (1e6, "MB") if n_bytes >= 1e6 else (1e3, "kB")
    return f"{n_bytes / scale:.1f} {unit}"


def _control_group_limits() -> list[int]:
    """Read the limits of this process's groups and of all above them, under version 1 or 2."""
    memberships, files = Path("/proc/self/cgroup"), []
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group, file = Path(name.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            files += [CONTROL_GROUPS / controllers / path / file for path in (group, *group.parents)]
    return [int(text) for file in files if file.is_file() and (text := file.read_text().strip()).isdecimal()]
