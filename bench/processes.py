"""Runs processes on a chosen CPU, and reads what they use from /proc."""

import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class BenchmarkError(Exception):
    """The run cannot give figures that can be trusted."""


def run_benchmark(run: Callable[[], str]) -> None:
    """Prints what `run` returns, or exits with the reason why it failed."""
    name = Path(sys.argv[0]).name

    # A stream takes two sockets in a proxy, and the usual soft limit is 1,024.
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    # Unwinding is what ends the engines and the proxies.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(f"{name}: terminated"))

    try:
        print(run())
    except (BenchmarkError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"{name}: {error}")


def progress(line: str) -> None:
    print(line, file=sys.stderr)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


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
