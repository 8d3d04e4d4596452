"""Who is measured: one row for each proxy, saying how to start it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, cycle
from pathlib import Path
from string import Template

SUBJECT = "kvroute"  # The proxy that the targets apply to.
BASELINE = "nginx"  # The proxy that the ratios are taken against.
SPLIT = "kvroute-split"  # The subject before prefill and decode engines, taken against the subject.


@dataclass(frozen=True)
class Site:
    """Where one proxy runs."""

    port: int
    engine_ports: list[int]
    directory: Path  # For its own files. Removed after the run.

    @property
    def engine_urls(self) -> list[str]:
        return [f"http://127.0.0.1:{port}" for port in self.engine_ports]


@dataclass(frozen=True)
class Proxy:
    """A single process in the foreground, ready once GET /health answers 200."""

    name: str
    program: str  # "{build}" stands for the build directory.
    version_flag: str
    configure: Callable[[Site], list[str]]  # Writes any files, and returns the arguments.
    environment: tuple[str, ...] = ()  # NAME=value


def kvroute_settings(site: Site) -> list[str]:
    return [
        *("--host", "127.0.0.1"),
        *("--port", str(site.port)),
        *("--prometheus-port", "0"),
        *("--threads", "1"),
        *("--policy", "least_delay"),
        *("--log-level", "warning"),
    ]


def configure_kvroute(site: Site) -> list[str]:
    return [*kvroute_settings(site), "--worker-urls", *site.engine_urls]


def configure_kvroute_split(site: Site) -> list[str]:
    """Half of the engines prefill and half decode, by NIXL."""
    roles = zip(cycle(("--prefill", "--decode")), site.engine_urls)
    return [*kvroute_settings(site), "--vllm-pd-disaggregation", *chain.from_iterable(roles)]


def configure_nginx(site: Site) -> list[str]:
    template = Template(Path(__file__).with_name("nginx.conf").read_text())
    servers = " ".join(f"server 127.0.0.1:{port};" for port in site.engine_ports)
    configuration = site.directory / "nginx.conf"
    configuration.write_text(template.substitute(port=site.port, servers=servers))
    return ["-p", str(site.directory), "-c", str(configuration)]


# nginx allocates and frees each body. Left alone, glibc hands that memory back to the kernel, and
# nginx would be charged for faulting it in again.
KEEP_FREED_MEMORY = ("MALLOC_TRIM_THRESHOLD_=268435456", "MALLOC_MMAP_THRESHOLD_=4194304")

PROXIES = {
    proxy.name: proxy
    for proxy in (
        Proxy("kvroute", "{build}/kvroute", "--version", configure_kvroute),
        Proxy(SPLIT, "{build}/kvroute", "--version", configure_kvroute_split),
        Proxy("nginx", "/usr/sbin/nginx", "-v", configure_nginx, KEEP_FREED_MEMORY),
    )
}
