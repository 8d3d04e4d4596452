"""Starts a proxy, and waits until it can use all its engines."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from processes import BenchmarkError, free_port, running
from proxies import PEERS, TOKENS_PER_RENDERED_ID, Proxy, Site

READY_TIMEOUT_S = 60


@dataclass(frozen=True)
class Fleet:
    ports: list[int]
    cache_tokens: int
    time_scale: float = 1
    tokens_per_rendered_id: int = TOKENS_PER_RENDERED_ID


@dataclass(frozen=True)
class Instance:
    """A proxy that is up."""

    name: str
    version: str
    pid: int
    port: int


def launch(
    proxy: Proxy, build: Path, fleet: Fleet, cleanup: ExitStack, wrapper: Sequence[str] = ()
) -> Instance:
    """`wrapper` is a command that replaces itself with the proxy's, as taskset does."""
    program, version = proxy.locate(build)
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
    site = Site(
        free_port(),
        directory,
        fleet.ports,
        fleet.cache_tokens,
        fleet.time_scale,
        fleet.tokens_per_rendered_id,
    )
    arguments = [*proxy.configure(site), *proxy.flags]
    command = ["env", *proxy.environment, *wrapper, program, *arguments]
    process = cleanup.enter_context(running(command, stdout=subprocess.DEVNULL))

    wait_until_ready(proxy.name, process, lambda: is_ready(proxy, site))
    return Instance(proxy.name, version, process.pid, site.port)


def wait_until_ready(name: str, process: subprocess.Popen[str], ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + READY_TIMEOUT_S
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise BenchmarkError(f"{name} did not become ready")
        time.sleep(0.05)


def is_ready(proxy: Proxy, site: Site) -> bool:
    if all(proxy.program != peer.program for peer in PEERS):
        return fetch(site.port, "/health") is not None

    # A peer can call itself ready before it has every engine, or has counted any.
    readiness = json.loads(fetch(site.port, "/readiness") or "{}")
    return bool(readiness.get("healthy_workers") == len(site.engine_ports))


def fetch(port: int, path: str) -> str | None:
    """None unless the answer is 200."""
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode() if response.status == 200 else None
    except (OSError, HTTPException):
        return None
