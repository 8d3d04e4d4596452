"""Who takes part, and how the agents are played through each router and through the simulator."""

import asyncio
import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from launch import Fleet, Instance
from looping.client import Client
from looping.conversations import conversations, write_trace
from looping.engines import EngineModel
from looping.loop import Agents, Score, Window
from looping.recordings import read_sessions, recordings
from proxies import KVROUTE, SMG, VLLM_ROUTER, Proxy, Site, configure_kvroute
from replaying.runs import Entrant, start_routers

TENANT_KEYS = ("one", "two", "three", "four")


def configure_tenants(site: Site) -> list[str]:
    path = site.directory / "tenants.json"
    path.write_text(json.dumps({"tenants": [{"name": key, "keys": [key]} for key in TENANT_KEYS]}))
    return [*configure_kvroute(site), f"--tenants-file={path}"]


TENANTS = Proxy("kvroute-tenants", KVROUTE.program, configure_tenants)
AT_ONCE = KVROUTE.variant("kvroute-at-once", "--max-hold", "0")
CACHE_AWARE = KVROUTE.variant("kvroute-cache-aware", "--policy", "cache_aware")
PROGRAMS = VLLM_ROUTER.variant("vllm-router-programs", "--enable-program-scheduling")
SENDING_AT_ONCE = (AT_ONCE, CACHE_AWARE, VLLM_ROUTER, SMG)
ROUTERS = {proxy.name: proxy for proxy in (KVROUTE, TENANTS, *SENDING_AT_ONCE, PROGRAMS)}

# No engine of the model ends conversations this often, so the simulator's trace never wraps.
CONVERSATIONS_PER_ENGINE_S = 0.08


@dataclass(frozen=True)
class Setting:
    build: Path
    engines: EngineModel
    agents: int
    window: Window
    seed: int = 1
    trace: Path | None = None  # Its conversations replace the generated ones.
    model_name: str = "simulated"


@dataclass(frozen=True)
class Run:
    entrant: Entrant
    version: str
    score: Score
    client_late_s: float


def calibrated(proxy: Proxy, engines: EngineModel) -> Proxy:
    """Program scheduling is told the engines' true size and costs, and its times are scaled."""
    if proxy != PROGRAMS:
        return proxy
    scale = engines.time_scale
    settings = {
        "program_scheduling_enable_key": "auto",
        "global_queue": True,
        "token_capacity_per_dp_rank": engines.cache_tokens,
        "decode_buffer_tokens": 100 // engines.shrink,
        "metrics_interval_seconds": 1 / scale,
        "max_acting_ttl_seconds": 10 / scale,
        "shared_prefix_freshness_warmup_seconds": 100 / scale,
        "force_resume_timeout_seconds": 300 / scale,
        "queue_timeout_seconds": 600 / scale,
        "paused_retention_ttl_seconds": 1800 / scale,
        "prefill_cost_model": {
            "intercept_seconds": engines.step_s / scale,
            "linear_seconds_per_1k_tokens": 1000 / engines.prefill_tokens_per_s / scale,
            "quadratic_seconds_per_1k_tokens_squared": 0,
            "decode_throughput_alpha": 0.15,
        },
        "decode_throughput_model": {
            "fixed_step_seconds": engines.step_s / scale,
            "batch_step_seconds_per_request": 0,
            "context_step_seconds_per_token": engines.million_context_tokens_s / 1e6 / scale,
        },
    }
    return proxy.variant(proxy.name, "--program-scheduling-config-json", json.dumps(settings))


def play(setting: Setting, fleets: dict[Entrant, Fleet]) -> list[Run]:
    """Plays through all the entrants at the same time, each before its own fleet."""
    sessions = read_sessions(setting.trace) if setting.trace else None

    async def play_through(entrant: Entrant, front: Instance) -> Run:
        client = Client(front.port, setting.model_name, setting.engines.time_scale)
        source = (
            recordings(sessions)
            if sessions
            else conversations(setting.engines.shrink, setting.seed)
        )
        agents = Agents(client, source, setting.window, names_sessions=entrant.proxy == PROGRAMS)
        keys = TENANT_KEYS if entrant.proxy == TENANTS else (None,)
        score = await agents.play(list(islice(cycle(keys), setting.agents)))
        return Run(entrant, front.version, score, client.late_s(setting.window.start_s))

    async def play_all(fronts: list[Instance]) -> list[Run]:
        return await asyncio.gather(*map(play_through, fleets, fronts))

    with ExitStack() as cleanup:
        fronts = [
            start_routers(entrant, setting.build, fleet, cleanup)
            for entrant, fleet in fleets.items()
        ]
        time.sleep(1)  # For the routers' first scrapes, and for replicas to meet.
        return asyncio.run(play_all(fronts))


def simulate(setting: Setting, *flags: str) -> Score:
    engines, window = setting.engines, setting.window
    number = setting.agents + round(CONVERSATIONS_PER_ENGINE_S * engines.count * window.end_s)
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        trace = setting.trace or Path(directory, "trace.jsonl")
        if not setting.trace:
            source = conversations(engines.shrink, setting.seed)
            write_trace(trace, source, number, engines.block_tokens)
        command = [f"{setting.build}/kvroute", "simulate", f"--trace={trace}", "--json"]
        command += [f"--warmup={window.start_s}", f"--duration={window.end_s}", *engines.flags]
        command += [f"--sessions={setting.agents}", "--policy=least_delay", *flags]
        row = json.loads(subprocess.check_output(command))
    fields = ("requests_per_s", "hit_rate", "ttft_p50_s", "ttft_p99_s", "refused")
    return Score(*(row[field] for field in fields))
