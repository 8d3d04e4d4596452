"""Who is measured: one row for each proxy, saying how to set it up."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain, cycle
from pathlib import Path
from string import Template

from downloads import PEER_VERSIONS, install_peer
from processes import free_port

BYTES_PER_TOKEN = 4
TOKENS_PER_RENDERED_ID = 16  # In the replies of both kinds of fake engine to the render routes.
CHARACTERS_PER_RENDERED_ID = 8  # In vllm-router's tree, as found by watching what it evicts.


@dataclass(frozen=True)
class Site:
    """Where one proxy runs, and before what."""

    port: int
    directory: Path  # For its own files. Removed after the run.
    engine_ports: list[int]
    cache_tokens: int  # Of each engine.
    time_scale: float  # How many times faster than life the engines are.
    tokens_per_rendered_id: int

    @property
    def engine_urls(self) -> list[str]:
        return [f"http://127.0.0.1:{port}" for port in self.engine_ports]

    def whole_seconds(self, default_s: int) -> str:
        """A default interval in the engines' time, as nearly as a peer's flag can say it."""
        return str(max(1, round(default_s / self.time_scale)))


@dataclass(frozen=True)
class Proxy:
    """A single process in the foreground."""

    name: str
    program: str  # "{build}" stands for the build directory.
    configure: Callable[[Site], list[str]]  # Writes any files, and returns the arguments.
    version_flag: str = "--version"
    flags: tuple[str, ...] = field(default=(), compare=False)
    environment: tuple[str, ...] = ()  # NAME=value
    is_kvroute: bool = False

    def variant(self, name: str, *flags: str) -> "Proxy":
        return replace(self, name=name, flags=(*self.flags, *flags))

    def locate(self, build: Path) -> tuple[str, str]:
        """Returns the program and its version."""
        if self.program in PEER_VERSIONS:
            return str(install_peer(self.program)), f"{self.program} {PEER_VERSIONS[self.program]}"
        program = self.program.format(build=build)
        words = subprocess.check_output([program, self.version_flag], stderr=subprocess.STDOUT)
        return program, words.decode().splitlines()[0].partition(" - ")[0]


def kvroute_settings(site: Site) -> list[str]:
    return [
        *("--host", "127.0.0.1"),
        *("--port", str(site.port)),
        *("--prometheus-port", "0"),
        *("--threads", "1"),
        *("--policy", "least_delay"),
        *("--log-level", "warning"),
        *("--engine-stats-interval", f"{5 / site.time_scale:.3f}"),
        *(("--max-hold", f"{300 / site.time_scale:.3f}") if site.time_scale != 1 else ()),
    ]


def configure_kvroute(site: Site) -> list[str]:
    return [*kvroute_settings(site), "--worker-urls", *site.engine_urls]


def configure_kvroute_split(site: Site) -> list[str]:
    """Half of the engines prefill and half decode, by NIXL."""
    roles = zip(cycle(("--prefill", "--decode")), site.engine_urls)
    return [*kvroute_settings(site), "--vllm-pd-disaggregation", *chain.from_iterable(roles)]


def kvroute_with_tenants(count: int) -> Proxy:
    """Each tenant has one of bench_load's keys, and quotas that it does not reach."""

    def configure(site: Site) -> list[str]:
        limits = {"requests_per_minute": 10**9, "tokens_per_minute": 10**12}
        tenants = [{"name": f"team{n}", "keys": [f"sk-{n}"], **limits} for n in range(count)]
        path = site.directory / "tenants.json"
        path.write_text(json.dumps({"tenants": tenants}))
        return [*configure_kvroute(site), "--tenants-file", str(path)]

    return replace(KVROUTE, name=f"kvroute, tenants: {count:,}", configure=configure)


def write_configuration(name: str, site: Site, servers: str) -> str:
    template = Template(Path(__file__).with_name(name).read_text())
    path = site.directory / name
    path.write_text(template.substitute(port=site.port, servers=servers))
    return str(path)


def configure_nginx(site: Site) -> list[str]:
    servers = " ".join(f"server 127.0.0.1:{port};" for port in site.engine_ports)
    return ["-p", str(site.directory), "-c", write_configuration("nginx.conf", site, servers)]


def configure_haproxy(site: Site) -> list[str]:
    servers = "\n    ".join(f"server engine{port} 127.0.0.1:{port}" for port in site.engine_ports)
    return ["-db", "-f", write_configuration("haproxy.cfg", site, servers)]


def peer_settings(site: Site) -> list[str]:
    return [
        *("--host", "127.0.0.1"),
        *("--port", str(site.port)),
        *("--prometheus-host", "127.0.0.1"),
        *("--prometheus-port", str(free_port())),
        *("--policy", "cache_aware"),
        *("--log-level", "error"),
        *("--worker-startup-check-interval", "1"),
        *("--worker-urls", *site.engine_urls),
    ]


# Each peer's tree is given the size of the engines' caches, which kvroute reads from their metrics.
def configure_vllm_router(site: Site) -> list[str]:
    characters = site.cache_tokens // site.tokens_per_rendered_id * CHARACTERS_PER_RENDERED_ID
    return [
        *peer_settings(site),
        *("--max-tree-size", str(characters)),
        *("--eviction-interval-secs", "1"),
    ]


def configure_smg(site: Site) -> list[str]:
    fleet_characters = len(site.engine_ports) * site.cache_tokens * BYTES_PER_TOKEN
    return [
        "launch",
        *peer_settings(site),
        *("--max-tree-size", str(fleet_characters)),
        *("--eviction-interval-secs", "1"),
        *("--backend", "vllm"),
        *("--load-monitor-interval", site.whole_seconds(10)),
        *("--worker-warmup-secs", "0"),  # It is for an engine that joins a warm fleet.
        "--disable-tokenizer-autoload",
    ]


# nginx allocates and frees each body. Left alone, glibc hands that memory back to the kernel, and
# nginx would be charged for faulting it in again.
KEEP_FREED_MEMORY = ("MALLOC_TRIM_THRESHOLD_=268435456", "MALLOC_MMAP_THRESHOLD_=4194304")

KVROUTE = Proxy("kvroute", "{build}/kvroute", configure_kvroute, is_kvroute=True)
KVROUTE_SPLIT = replace(KVROUTE, name="kvroute, split", configure=configure_kvroute_split)
NGINX = Proxy("nginx", "/usr/sbin/nginx", configure_nginx, "-v", environment=KEEP_FREED_MEMORY)
HAPROXY = Proxy("haproxy", "/usr/sbin/haproxy", configure_haproxy, "-v")
VLLM_ROUTER = Proxy("vllm-router", "vllm-router", configure_vllm_router)
SMG = Proxy("smg", "smg", configure_smg)

PEERS = (VLLM_ROUTER, SMG)
PROXIES = {proxy.name: proxy for proxy in (KVROUTE, NGINX, HAPROXY, *PEERS)}
