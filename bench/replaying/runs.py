"""One run: fresh engines, a router before them, the trace played through, and its score."""

import json
import math
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from launch import Fleet, Instance, fetch, launch, wait_until_ready
from processes import BenchmarkError, free_port, running
from proxies import NGINX, Proxy
from replaying.player import Player
from replaying.prompts import Arrival, write_trace

# The engines write a stream's first token at once, and the rest in batches, or relaying them in
# compressed time would take more than a CPU.
TOKENS_PER_WRITE = 16


@dataclass(frozen=True)
class Setting:
    build: Path
    arrivals: list[Arrival]
    speed: float
    time_scale: float
    engines: int
    cache_tokens: int

    @property
    def fleet_flags(self) -> list[str]:
        return [f"--engines={self.engines}", f"--kv-tokens={self.cache_tokens}"]


@dataclass(frozen=True)
class Entrant:
    proxy: Proxy
    replicas: int = 1
    shares_state: bool = False

    @property
    def name(self) -> str:
        if self.replicas == 1:
            return self.proxy.name
        state = "shared state" if self.shares_state else "no sharing"
        return f"{self.replicas} x {self.proxy.name}, {state}"


@dataclass(frozen=True)
class Score:
    """Times are in the engine model's seconds, as are all below."""

    hit_rate: float
    mean_s: float
    p90_s: float


@dataclass(frozen=True)
class Run:
    entrant: Entrant
    api: str
    version: str
    score: Score
    in_engines: Score  # Without the time on the way, which the time scale magnifies.
    engines_late_s: float  # Means.
    sender_late_s: float
    busy_share: float  # Of all the machine's CPUs.


def simulate(setting: Setting, *flags: str) -> tuple[float, Score]:
    """Returns the speed, and the simulator's score at it."""
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        trace = Path(directory, "trace.jsonl")
        write_trace(trace, setting.arrivals)
        command = [f"{setting.build}/kvroute", "simulate", f"--trace={trace}", "--json"]
        command += ["--policy=least_delay", *setting.fleet_flags, *flags]
        row = json.loads(subprocess.check_output(command).splitlines()[0])
    return row["speed"], Score(row["hit_rate"], row["ttft_mean_s"], row["ttft_p90_s"])


def serve_engines(build: Path, flags: list[str], cleanup: ExitStack) -> list[int]:
    """Returns their ports."""
    command = [f"{build}/kvroute", "engines", *flags]
    process = cleanup.enter_context(running(command, stdout=subprocess.PIPE))
    assert process.stdout is not None
    ports = [int(url.rpartition(":")[2]) for url in process.stdout.readline().split()]
    if not ports:
        raise BenchmarkError("the engines did not start")
    return ports


def start_engines(setting: Setting, cleanup: ExitStack) -> Fleet:
    flags = [f"--engine-speeds={setting.time_scale}", f"--stream-interval={TOKENS_PER_WRITE}"]
    ports = serve_engines(setting.build, [*setting.fleet_flags, *flags], cleanup)
    return Fleet(ports, setting.cache_tokens, setting.time_scale)


def start_store(cleanup: ExitStack) -> str:
    """Returns its URL."""
    port = str(free_port())
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    process = cleanup.enter_context(running(command, stdout=subprocess.DEVNULL))
    ping = ["redis-cli", "-h", "127.0.0.1", "-p", port, "ping"]
    wait_until_ready(
        "redis-server", process, lambda: b"PONG" in subprocess.run(ping, capture_output=True).stdout
    )
    return f"redis://127.0.0.1:{port}"


def start_routers(entrant: Entrant, build: Path, fleet: Fleet, cleanup: ExitStack) -> Instance:
    """Returns the one that clients talk to."""
    proxy = entrant.proxy
    if entrant.shares_state:
        proxy = proxy.variant(proxy.name, "--shared-state", start_store(cleanup))
    routers = [launch(proxy, build, fleet, cleanup) for _ in range(entrant.replicas)]
    if entrant.replicas == 1:
        return routers[0]
    return launch(NGINX, build, Fleet([router.port for router in routers], 0), cleanup)


def engine_totals(fleet: Fleet) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for port in fleet.ports:
        for line in (fetch(port, "/metrics") or "").splitlines():
            if not line.startswith("#"):
                series, _, value = line.rpartition(" ")
                totals[series.partition("{")[0]] += float(value)
    return totals


def cpu_ticks() -> tuple[int, int]:
    """The machine's idle time, and all its time."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[3] + ticks[4], sum(ticks)


def score_of(hit_rate: float, waits_s: list[float], scale: float) -> Score:
    p90_s = sorted(waits_s)[math.ceil(0.9 * len(waits_s)) - 1]
    return Score(hit_rate, fmean(waits_s) * scale, p90_s * scale)


def replay(setting: Setting, entrant: Entrant, api: str) -> Run:
    scale = setting.time_scale
    with ExitStack() as cleanup:
        fleet = start_engines(setting, cleanup)
        front = start_routers(entrant, setting.build, fleet, cleanup)
        time.sleep(1)  # For the routers' first scrapes, and for replicas to meet.

        idle_before, all_before = cpu_ticks()
        timings = Player(front.port).play(setting.arrivals, api, setting.speed * scale)
        idle_after, all_after = cpu_ticks()
        totals = engine_totals(fleet)

    count = len(setting.arrivals)
    asked_tokens = sum(arrival.output_tokens for arrival in setting.arrivals)
    made = (totals["simulated_first_tokens_total"], totals["vllm:generation_tokens_total"])
    if made != (count, asked_tokens):
        raise BenchmarkError(f"behind {entrant.name}, the engines did other work than the trace's")

    hit_rate = totals["vllm:prefix_cache_hits_total"] / totals["vllm:prefix_cache_queries_total"]
    return Run(
        entrant,
        api,
        front.version,
        score_of(hit_rate, timings.first_token_s, scale),
        score_of(hit_rate, timings.in_engine_s, scale),
        engines_late_s=totals["simulated_first_token_late_seconds_total"] / count * scale,
        sender_late_s=fmean(timings.late_s) * scale,
        busy_share=1 - (idle_after - idle_before) / max(all_after - all_before, 1),
    )
