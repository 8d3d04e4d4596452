"""Measures what sharing state costs for each request: the store's traffic and CPU, and a replica's.

Prints Markdown. A failed request fails the run.
"""

import argparse
import os
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from costing.rig import Rig
from downloads import REPOSITORY
from launch import Instance, fetch, launch
from processes import BenchmarkError, cpu_time_ns, progress, run_benchmark, running
from proxies import KVROUTE
from replaying.runs import start_store
from tables import conditions, table

REPLIES_PER_S = 10  # On one connection, roughly, at this length of reply.
REPLY_TOKENS = 3
DELAY = "kvroute_shared_state_delay_seconds"
HEADER = [
    *("Replicas", "Prompt", "Requests/s", "Bytes in", "Bytes out", "Store CPU (µs)"),
    *("Replica CPU (µs)", "Mean delay (ms)", "Within 100 ms"),
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--replicas", type=int, nargs="+", default=[3], choices=range(2, 65), metavar="N")
    add("--rates", type=int, nargs="+", default=[30, 300, 1500], help="requests/s, over all")
    add("--body-kib", type=int, nargs="+", default=[48])
    add("--seconds", type=int, default=5, help="for each row (default: 5)")
    add("--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)")
    return parser.parse_args()


def store_facts(url: str) -> dict[str, str]:
    text = subprocess.check_output(["redis-cli", "-u", url, "info"], text=True)
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


def total(routers: list[Instance], series: str) -> float:
    lines = "".join(fetch(router.port, "/metrics") or "" for router in routers).splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(series))


def control_time_ns(router: Instance) -> int:
    """That of the main thread, which does all the sharing but a copy into the outbox."""
    return int(Path(f"/proc/{router.pid}/task/{router.pid}/schedstat").read_text().split()[0])


def spent(url: str, routers: list[Instance]) -> list[float]:
    facts = store_facts(url)
    return [
        float(facts["total_net_input_bytes"]),
        float(facts["total_net_output_bytes"]),
        cpu_time_ns(int(facts["process_id"])) / 1000,
        sum(map(control_time_ns, routers)) / len(routers) / 1000,
    ]


def send_requests(build: Path, routers: list[Instance], rate: int, kib: int, seconds: int) -> int:
    """Returns how many were sent."""
    connections = max(1, round(rate / len(routers) / REPLIES_PER_S))
    requests = connections * REPLIES_PER_S * seconds
    command = [
        *(f"{build}/bench/bench_load", f"--connections={connections}", f"--chats={requests}"),
        *(f"--body-bytes={kib * 1024}", f"--max-tokens={REPLY_TOKENS}", "--stream"),
    ]
    with ExitStack() as cleanup:
        loads = [
            cleanup.enter_context(running([*command, f"--port={router.port}"], subprocess.DEVNULL))
            for router in routers
        ]
        if any(load.wait() != 0 for load in loads):
            raise BenchmarkError("a request failed")
    return requests * len(routers)


def measure(arguments: argparse.Namespace, replicas: int, rate: int, kib: int) -> list[str]:
    with ExitStack() as cleanup:
        cpu = min(os.sched_getaffinity(0))
        rig = Rig(arguments.build, cpu, cpu, rounds=1, milliseconds=0, proxies=[])
        fleet, url = rig.start_engines(cleanup), start_store(cleanup)
        proxy = KVROUTE.variant(KVROUTE.name, "--shared-state", url)
        routers = [launch(proxy, arguments.build, fleet, cleanup) for _ in range(replicas)]

        before, began_s = spent(url, routers), time.monotonic()
        requests = send_requests(arguments.build, routers, rate, kib, arguments.seconds)
        elapsed_s, after = time.monotonic() - began_s, spent(url, routers)

        time.sleep(0.5)  # For the last placements to arrive.
        heard = total(routers, f"{DELAY}_count")
        if heard != requests * (replicas - 1):
            raise BenchmarkError(f"{requests} placements were heard {heard:.0f} times")
        prompt = total(routers, f'{DELAY}_bucket{{le="0.1"}}')
        return [
            *(str(replicas), f"{kib} KiB", f"{requests / elapsed_s:,.0f}"),
            *(f"{(end - start) / requests:,.0f}" for start, end in zip(before, after, strict=True)),
            f"{total(routers, f'{DELAY}_sum') / heard * 1000:.1f}",
            f"{prompt / heard:.2%}",
        ]


def run(arguments: argparse.Namespace) -> str:
    rows = []
    for replicas in arguments.replicas:
        for kib in arguments.body_kib:
            for rate in arguments.rates:
                rows.append(measure(arguments, replicas, rate, kib))
                progress(" | ".join(rows[-1]))
    version = subprocess.check_output(["redis-server", "--version"], text=True).split(" sha=")[0]
    return f"{table(HEADER, rows)}\n\n{conditions([version])}"


if __name__ == "__main__":
    options = parse_arguments()
    run_benchmark(lambda: run(options))
