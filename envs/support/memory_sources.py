"""The memory limits that apply to this process: the machine's, rlimits, cgroups and Slurm's."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

#: Resident memory of the interpreter and its libraries.
PROCESS_BYTES = 300e6
_PROC_DIRECTORY = Path("/proc/self")


class MemoryLimit(NamedTuple):
    source: str
    total_bytes: float
    #: What the interpreter and its libraries count against this limit.
    overhead_bytes: float = PROCESS_BYTES

    @property
    def budget_bytes(self) -> int:
        """Half of the usable bytes, since estimates are rough, and at least 5% of the total."""
        return int(max((self.total_bytes - self.overhead_bytes) / 2, self.total_bytes / 20))


def list_memory_limits() -> Iterator[MemoryLimit]:
    """Yield every limit on this process's memory, starting with the physical memory."""
    yield MemoryLimit("this machine's memory", psutil.virtual_memory().total, overhead_bytes=0)
    yield from _list_rlimits()
    yield from _list_slurm_limits()
    yield from _list_cgroup_limits()


def _list_rlimits() -> Iterator[MemoryLimit]:
    process = psutil.Process()
    if not hasattr(process, "rlimit"):  # macOS and Windows enforce neither limit.
        return
    # Both count mapped pages, which far exceed the resident ones.
    usage = process.memory_info()
    for source, resource, mapped_bytes in (
        ("ulimit -v", psutil.RLIMIT_AS, usage.vms),
        ("ulimit -d", psutil.RLIMIT_DATA, usage.data),
    ):
        soft_limit, _ = process.rlimit(resource)
        if soft_limit != psutil.RLIM_INFINITY:
            yield MemoryLimit(source, soft_limit, mapped_bytes)


def _list_slurm_limits() -> Iterator[MemoryLimit]:
    cpu_count = _read_count("SLURM_CPUS_ON_NODE") or _read_count("SLURM_CPUS_PER_TASK") or 1
    for variable, multiplier in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cpu_count)):
        if mebibytes := _read_count(variable):  # --mem=0 requests the whole node.
            yield MemoryLimit(f"Slurm's {variable}", mebibytes * multiplier * 2**20)


def _read_count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _list_cgroup_limits() -> Iterator[MemoryLimit]:
    """The limits of this process's cgroup and of its ancestors, in cgroup v1 and v2."""
    # A line is ID:CONTROLLERS:PATH. The v2 hierarchy has the empty string as its controller.
    memberships = (line.split(":", 2) for line in _read_lines(_PROC_DIRECTORY / "cgroup"))
    cgroups = {
        controller: PurePosixPath(path)
        for _, controllers, path in memberships
        for controller in controllers.split(",")
    }
    for line in _read_lines(_PROC_DIRECTORY / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        if file_system.startswith("cgroup2 "):
            cgroup, file_name = cgroups.get(""), "memory.max"
        elif file_system.startswith("cgroup "):
            cgroup, file_name = cgroups.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        root, mount_point = mount.split()[3:5]  # A container mounts only its own subtree.
        if cgroup and cgroup.is_relative_to(root):
            relative_path = cgroup.relative_to(root)
            for directory in (relative_path, *relative_path.parents):
                for value in _read_lines(Path(mount_point, directory, file_name)):
                    if value.isdecimal():  # v2 writes "max" for no limit.
                        yield MemoryLimit(f"the cgroup's {file_name}", int(value))


def _read_lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
