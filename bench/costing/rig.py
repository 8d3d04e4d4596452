"""Fake engines and load on one CPU, and the proxies on another."""

import json
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from launch import Fleet, Instance, launch
from processes import BenchmarkError, cpu_time_ns, pinned, progress, running
from proxies import Proxy

KIB = 1024
ENGINE_COUNT = 8
CACHE_TOKENS = 32768 * 16  # As the fake engines' metrics say.
IDLE_WAIT_S = 0.5  # Lets a router finish its first probes and scrapes.
SETTLE_WAIT_S = 0.05  # Lets a proxy close the load's connections, which is part of its cost.

Result = TypeVar("Result")


@dataclass(frozen=True)
class Load:
    """The arguments of bench_load."""

    body_bytes: int
    connections: int = 32
    milliseconds: int | None = None
    chats: int | None = None
    messages: int | None = None
    max_tokens: int | None = None
    keys: int | None = None
    grow: bool = False
    stream: bool = False
    hold: bool = False

    def arguments(self) -> list[str]:
        return [
            f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
            for name, value in vars(self).items()
            if value
        ]


# Twice what the engines' caches hold, and so twice the size of a peer's tree.
FILL_CACHES = Load(32 * KIB, chats=1024)
# Each message is an entry in kvroute's index, whose default size is 4.2 million.
FILL_INDEX = Load(12 * KIB, chats=40_000, messages=128)


@dataclass(frozen=True)
class Rig:
    build: Path
    load_cpu: int
    proxy_cpu: int
    rounds: int
    milliseconds: int  # Of one load of requests through one proxy.
    proxies: list[Proxy]
    versions: list[str] = field(default_factory=list)

    def start_engines(self, cleanup: ExitStack, count: int = ENGINE_COUNT) -> Fleet:
        command = pinned(self.load_cpu, [f"{self.build}/bench/bench_engine", str(count)])
        process = cleanup.enter_context(running(command, stdout=subprocess.PIPE))
        assert process.stdout is not None
        ports = [int(port) for port in process.stdout.readline().split()]
        if len(ports) != count:
            raise BenchmarkError("the engines did not start")
        return Fleet(ports, CACHE_TOKENS)

    def start(
        self, proxy: Proxy, fleet: Fleet, cleanup: ExitStack, wrapper: Sequence[str] = ()
    ) -> Instance:
        instance = launch(proxy, self.build, fleet, cleanup, pinned(self.proxy_cpu, [*wrapper]))
        self.versions.append(instance.version)
        if proxy.is_kvroute:
            time.sleep(IDLE_WAIT_S)
        return instance

    def start_full(
        self, proxy: Proxy, fleet: Fleet, cleanup: ExitStack, wrapper: Sequence[str] = ()
    ) -> Instance:
        """Also fills its index, which warms it up."""
        progress(f"filling {proxy.name}")
        instance = self.start(proxy, fleet, cleanup, wrapper)
        if proxy.is_kvroute:
            self.send(instance, FILL_INDEX)
        self.send(instance, FILL_CACHES)
        return instance

    def timed(self, load: Load) -> Load:
        return replace(load, milliseconds=self.milliseconds)

    def load_command(self, instance: Instance, load: Load) -> list[str]:
        program = [f"{self.build}/bench/bench_load", "--timeout-seconds=300"]
        return pinned(self.load_cpu, [*program, f"--port={instance.port}", *load.arguments()])

    def send(self, instance: Instance, load: Load) -> dict[str, float]:
        """Returns what bench_load counted and timed."""
        done = subprocess.run(self.load_command(instance, load), stdout=subprocess.PIPE)
        if done.returncode != 0:
            raise BenchmarkError(f"{' '.join(load.arguments())} failed through {instance.name}")
        result: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
        return result

    @contextmanager
    def sending(self, instance: Instance, load: Load) -> Iterator[None]:
        """Keeps an endless load on meanwhile. It gives way to all else on its CPU."""
        command = ["nice", "-n", "19", *self.load_command(instance, load)]
        with running(command, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            if process.stdout.readline():
                yield
                if process.poll() is None:
                    return
        raise BenchmarkError(f"{' '.join(load.arguments())} failed through {instance.name}")

    def cpu_time_us(self, instance: Instance, load: Load) -> float:
        """The proxy's own, for each request or, if the load streams, for each event."""
        before_ns = cpu_time_ns(instance.pid)
        result = self.send(instance, load)
        time.sleep(SETTLE_WAIT_S)
        spent_ns = cpu_time_ns(instance.pid) - before_ns
        return spent_ns / result["events" if load.stream else "requests"] / 1000

    def interleave(
        self, title: str, measures: Mapping[str, Callable[[], Result]]
    ) -> dict[str, list[Result]]:
        """Takes each measure once a round. They take turns to go first."""
        results: dict[str, list[Result]] = {name: [] for name in measures}
        order = deque(measures)
        for number in range(self.rounds):
            progress(f"{title}: round {number + 1} of {self.rounds}")
            for name in order:
                results[name].append(measures[name]())
            order.rotate(-1)
        return results
