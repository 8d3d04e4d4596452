"""Runs processes on a chosen CPU, and reads what they use from /proc."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def pinned(cpu: int, command: list[str]) -> list[str]:
    """taskset replaces itself with the command, so the process id is the command's own."""
    return ["taskset", "--cpu-list", str(cpu), *command]


@contextmanager
def running(command: list[str], stdout: int) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=stdout, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def cpu_time_ns(pid: int) -> int:
    """User and kernel time of all live threads, from the scheduler's clock and not from ticks."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads)


def resident_bytes(pid: int) -> int:
    return int(proc_field(f"{pid}/status", "VmRSS").removesuffix("kB")) * 1024


def proc_field(file: str, name: str) -> str:
    """The first value of `name` in a /proc file of "name: value" lines, or "unknown"."""
    for line in Path("/proc", file).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return "unknown"
