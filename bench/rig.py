"""Sets up engines and proxies, and takes one measurement at a time."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from processes import cpu_time_ns, pinned, resident_bytes, running
from proxies import Proxy, Site
from scenarios import ENGINE_COUNT, Scenario

READY_TIMEOUT_S = 15
IDLE_WAIT_S = 1  # Lets a router finish its first probes and scrapes.
SETTLE_WAIT_S = 0.05  # Lets a proxy close the load's connections, which is part of its cost.


class BenchmarkError(Exception):
    """The run cannot give figures that can be trusted."""


@dataclass(frozen=True)
class Instance:
    """A proxy that is up."""

    name: str
    version: str
    pid: int
    port: int
    idle_resident_bytes: int


@dataclass(frozen=True)
class Rig:
    build: Path
    proxy_cpu: int
    load_cpu: int
    cleanup: ExitStack  # Ends everything that was started.

    def start_engines(self) -> list[int]:
        """Returns the engines' ports."""
        command = pinned(self.load_cpu, [f"{self.build}/bench/bench_engine", str(ENGINE_COUNT)])
        process = self.cleanup.enter_context(running(command, stdout=subprocess.PIPE))
        assert process.stdout is not None
        ports = [int(port) for port in process.stdout.readline().split()]
        if len(ports) != ENGINE_COUNT:
            raise BenchmarkError("the engines did not start")
        return ports

    def start_proxy(self, proxy: Proxy, engine_ports: list[int]) -> Instance:
        program = proxy.program.format(build=self.build)
        version = subprocess.check_output(
            [program, proxy.version_flag], stderr=subprocess.STDOUT, text=True
        ).splitlines()[0]

        directory = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))
        site = Site(free_port(), engine_ports, Path(directory))
        command = ["env", *proxy.environment, program, *proxy.configure(site)]
        process = self.cleanup.enter_context(
            running(pinned(self.proxy_cpu, command), stdout=sys.stderr.fileno())
        )

        deadline = time.monotonic() + READY_TIMEOUT_S
        while not is_healthy(site.port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{proxy.name} did not become ready")
            time.sleep(0.05)

        time.sleep(IDLE_WAIT_S)
        return Instance(proxy.name, version, process.pid, site.port, resident_bytes(process.pid))

    def measure(self, instance: Instance, scenario: Scenario) -> float:
        """Returns the proxy's CPU time for each of the scenario's units, in microseconds."""
        program = f"{self.build}/bench/bench_load"
        command = [program, f"--port={instance.port}", *scenario.load_arguments()]

        before_ns = cpu_time_ns(instance.pid)
        load = subprocess.run(pinned(self.load_cpu, command), stdout=subprocess.PIPE, check=False)
        if load.returncode != 0:
            raise BenchmarkError(f"{scenario.name} failed through {instance.name}")
        time.sleep(SETTLE_WAIT_S)
        spent_ns = cpu_time_ns(instance.pid) - before_ns

        count: int = json.loads(load.stdout)[f"{scenario.unit}s"]
        return spent_ns / count / 1000


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_healthy(port: int) -> bool:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=1)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
