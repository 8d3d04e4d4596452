"""Measures the router's CPU while it holds 10,000 requests before busy simulated engines.

Prints Markdown. The figure is for the whole process, so placement takes less. Too few held requests
fail the run; a missed goal is only marked.
"""

import argparse
import json
import random
import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path

from downloads import REPOSITORY
from launch import Fleet, fetch, launch
from processes import BenchmarkError, cpu_time_ns, run_benchmark
from proxies import KVROUTE
from replaying.runs import serve_engines
from tables import conditions, table, verdict

GOAL_SHARE = 0.1
ENGINES = 8
CACHE_TOKENS = 100_000
PROMPT_BYTES = 8000
SURPLUS = 0.3  # This many more are sent, since the engines serve some meanwhile.
MEASURED_S = 10  # Each held stream gets one heartbeat in this time.

# For each reason: the router's flags and the requests' fields. Long replies keep the caches in use.
# If those requests ended and never returned, the router would stop holding the rest.
BRIEF: dict[str, object] = {"max_tokens": 1}
LONG_STREAM: dict[str, object] = {"max_tokens": 20_000, "ignore_eos": True, "stream": True}
CASES = {
    "cache_room": ((), LONG_STREAM),
    "turn": (("--ttft-objective", "5", "--queue-timeout-secs", "300"), BRIEF),
}


def send(port: int, seed: int, size: int, fields: dict[str, object]) -> socket.socket:
    messages = [{"role": "user", "content": random.Random(seed).randbytes(size // 2).hex()}]
    body = json.dumps({"model": "simulated", "messages": messages, **fields})
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n"
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def teach_reuse(port: int) -> None:
    """A conversation keeps returning, so that the router finds the caches worth protecting."""
    for _ in range(400):
        with closing(send(port, -1, 20 * PROMPT_BYTES, BRIEF)) as connection:
            connection.recv(1)


def read_counts(port: int, reason: str) -> tuple[int, int]:
    """The requests that are held for that reason, and those that have been served."""
    status = json.loads(fetch(port, "/kvroute/status") or "{}")
    held = sum(row["value"] for row in status["holds"] if row["reason"] == reason)
    return held, status["successes"]


def wait_until_all_are_read(port: int, reason: str) -> None:
    before = -1
    while (held := read_counts(port, reason)[0]) > before:
        before = held
        time.sleep(2)


def measure(build: Path, reason: str, requests: int) -> list[str]:
    flags, fields = CASES[reason]
    with ExitStack() as cleanup:
        sizes = [f"--engines={ENGINES}", f"--kv-tokens={CACHE_TOKENS}"]
        ports = serve_engines(build, [*sizes, "--stream-interval=100"], cleanup)
        router = launch(KVROUTE.variant(reason, *flags), build, Fleet(ports, CACHE_TOKENS), cleanup)
        if reason == "cache_room":
            teach_reuse(router.port)
        for seed in range(2, 2 + round(requests * (1 + SURPLUS))):
            cleanup.enter_context(send(router.port, seed, PROMPT_BYTES, fields))
        wait_until_all_are_read(router.port, reason)

        _, served_before = read_counts(router.port, reason)
        start_ns, before_ns = time.monotonic_ns(), cpu_time_ns(router.pid)
        time.sleep(MEASURED_S)
        share = (cpu_time_ns(router.pid) - before_ns) / (time.monotonic_ns() - start_ns)
        held, served = read_counts(router.port, reason)

    if held < requests:
        raise BenchmarkError(f"only {held} were still held for {reason}, and {served} were served")
    rate = (served - served_before) / MEASURED_S
    result = verdict(f"under {GOAL_SHARE:.0%}", share < GOAL_SHARE)
    return [f"`{reason}`", f"{held:,}", f"{rate:.0f}", f"{share:.1%}", result]


def run(arguments: argparse.Namespace) -> str:
    rows = [measure(arguments.build.resolve(), reason, arguments.requests) for reason in CASES]
    header = ["Held for", "Held at the end", "Served a second", "Share of a core", ""]
    facts = [f"{ENGINES} simulated engines", f"Prompts of {PROMPT_BYTES:,} bytes"]
    return f"{table(header, rows)}\n\n{conditions(facts)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="(default: 10000)")
    parser.add_argument(
        "--build", type=Path, default=REPOSITORY / "build", help="holds kvroute (default: build/)"
    )
    options = parser.parse_args()
    run_benchmark(lambda: run(options))
