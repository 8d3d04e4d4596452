"""Measures what kvroute spends on watching a large fleet that has no traffic.

Prints Markdown. An engine that is not being watched fails the run; a missed goal is only shown.
"""

import argparse
import asyncio
import resource
import signal
import sys
import time
import urllib.request
from pathlib import Path

from idle_engines import PAGES, Fleet
from processes import BenchmarkError, cpu_time_ns, free_port, resident_bytes, running

GOAL_PERCENT = 5
INTERVALS_S = {"/health": 5, "/metrics": 5, "/v1/models": 15}  # The router's, in a large fleet.
PROMETHEUS_INTERVAL_S = 15
READY_TIMEOUT_S = 60


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--build",
        type=Path,
        default=Path(__file__).resolve().parents[1] / "build",
        metavar="DIRECTORY",
        help="holds kvroute (default: build/)",
    )
    parser.add_argument("--engines", type=int, default=1000, help="(default: 1000)")
    parser.add_argument("--rounds", type=int, default=4, help="of 15 s each (default: 4)")

    arguments = parser.parse_args()
    if arguments.engines < 1 or arguments.rounds < 1:
        parser.error("--engines and --rounds must be at least 1")
    return arguments


def count_healthy(port: int) -> int:
    """Scrapes the router, as Prometheus would."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=10) as reply:
            lines = reply.read().splitlines()
    except OSError:
        return 0
    return sum(line.startswith(b"vllm:healthy_pods") and line.endswith(b" 1") for line in lines)


async def wait_until_healthy(port: int, engines: int) -> None:
    deadline = time.monotonic() + READY_TIMEOUT_S
    while await asyncio.to_thread(count_healthy, port) < engines:
        if time.monotonic() > deadline:
            raise BenchmarkError("the router did not find every engine healthy")
        await asyncio.sleep(1)


async def measure(fleet: Fleet, pid: int, port: int, engines: int) -> float:
    """Returns the router's share of one core, in percent, over one round."""
    fleet.calls.clear()
    start_ns, before_ns = time.monotonic_ns(), cpu_time_ns(pid)
    healthy = await asyncio.to_thread(count_healthy, port)
    await asyncio.sleep(PROMETHEUS_INTERVAL_S - (time.monotonic_ns() - start_ns) / 1e9)
    share = 100 * (cpu_time_ns(pid) - before_ns) / (time.monotonic_ns() - start_ns)

    due = {path: engines * PROMETHEUS_INTERVAL_S / pause for path, pause in INTERVALS_S.items()}
    if healthy < engines or any(fleet.calls[path] < 0.9 * due[path] for path in due):
        raise BenchmarkError(f"{healthy} engines are healthy, and they had {dict(fleet.calls)}")
    print(f"{share:.2f}%, {dict(fleet.calls)}", file=sys.stderr)
    return share


async def run(arguments: argparse.Namespace) -> str:
    fleet, engines = Fleet(), arguments.engines
    urls = [await fleet.add_engine() for _ in range(engines)]
    port = free_port()
    command = [
        *(str(arguments.build / "kvroute"), "--host", "127.0.0.1", "--port", str(port)),
        *("--prometheus-port", "0", "--log-level", "warning"),
        *("--worker-urls", *urls),
    ]
    with running(command, stdout=sys.stderr.fileno()) as router:
        await wait_until_healthy(port, engines)
        start_ms = cpu_time_ns(router.pid) / 1e6
        await asyncio.sleep(
            2 * INTERVALS_S["/metrics"]
        )  # Until every engine has had its first turn.

        connections_before = fleet.connections
        shares = [await measure(fleet, router.pid, port, engines) for _ in range(arguments.rounds)]
        memory_mib = resident_bytes(router.pid) / 2**20

    mean = sum(shares) / len(shares)
    return (
        f"| With {engines:,} engines, and pages of {len(PAGES['/metrics']) // 1024} KiB | |\n"
        "|---|---|\n"
        f"| Share of one core | {mean:.1f}% ({min(shares):.1f} to {max(shares):.1f}); "
        f"the goal is under {GOAL_PERCENT}% |\n"
        f"| New connections meanwhile | {fleet.connections - connections_before} |\n"
        f"| Resident memory | {memory_mib:.0f} MiB |\n"
        f"| CPU time from the start until all are healthy | {start_ms:.0f} ms |"
    )


def main() -> None:
    arguments = parse_arguments()

    # Each engine has a listener, and at the start two connections.
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    # Unwinding is what ends the router.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("idle.py: terminated"))

    try:
        print(asyncio.run(run(arguments)))
    except (BenchmarkError, OSError) as error:
        sys.exit(f"idle.py: {error}")


if __name__ == "__main__":
    main()
