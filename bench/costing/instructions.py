"""Instructions in user space, by callgrind. Unlike times, they hardly vary from run to run."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from costing.figures import Figure
from costing.measures import REQUEST_LOADS, STREAMS
from costing.rig import ENGINE_COUNT, FILL_CACHES, KIB, Load, Rig
from launch import Instance
from processes import BenchmarkError, progress
from proxies import KVROUTE

BYTES_PER_LOAD = 32 * KIB * KIB
REQUESTS_MAX = 2048


def tell(instance: Instance, *command: str) -> None:
    subprocess.run(["vgdb", f"--pid={instance.pid}", *command], check=True, capture_output=True)


def count(rig: Rig, instance: Instance, load: Load, profile: Path) -> float:
    """For each request or event. Leaves the profile under that name."""
    rig.send(instance, replace(load, chats=load.connections))  # Opens the pool's connections.
    tell(instance, "zero")
    result = rig.send(instance, load)
    tell(instance, "dump")

    for dump in profile.parent.glob(f"dump.{instance.pid}.*"):
        dump.replace(profile)
    total = re.search(r"^totals: (\d+)", profile.read_text(), re.MULTILINE)
    if not total:
        raise BenchmarkError(f"{profile} holds no total")
    return int(total[1]) / result["events" if load.stream else "requests"]


def counted(load: Load) -> Load:
    requests = min(BYTES_PER_LOAD // load.body_bytes, REQUESTS_MAX)
    return replace(load, connections=8, chats=requests // 4 if load.grow else requests)


# The engines and the load of each row.
LOADS = {
    **{name: (ENGINE_COUNT, counted(load)) for name, load in REQUEST_LOADS.items()},
    "events": (ENGINE_COUNT, replace(STREAMS, connections=32, chats=32)),
    "engines": (1000, counted(Load(32 * KIB))),
}
COUNTED_ROWS = list(LOADS)


def instruction_counts(rig: Rig, chosen: list[str]) -> Iterator[Figure]:
    directory = rig.build / "profiles"
    directory.mkdir(exist_ok=True)
    callgrind = ["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no"]
    callgrind.append(f"--callgrind-out-file={directory}/dump.%p")

    wanted = [name for name in LOADS if name in chosen]
    samples: dict[str, dict[str, list[float]]] = {name: {} for name in wanted}

    for engines in sorted({LOADS[name][0] for name in wanted}):
        for proxy in rig.proxies if engines == ENGINE_COUNT else [KVROUTE]:
            with ExitStack() as cleanup:
                instance = rig.start(proxy, rig.start_engines(cleanup, engines), cleanup, callgrind)
                cleanup.callback((directory / f"dump.{instance.pid}").unlink, missing_ok=True)
                rig.send(instance, FILL_CACHES)
                tell(instance, "instrumentation", "on")
                for name in (name for name in wanted if LOADS[name][0] == engines):
                    profile = directory / f"{proxy.name}.{name}"
                    samples[name][proxy.name] = [count(rig, instance, LOADS[name][1], profile)]
                    progress(f"callgrind_annotate {profile}")

    for name in wanted:
        yield Figure(f"Instructions, {name}", "each", samples[name])
