"""The binary under test.

KVROUTE_BINARY names it (default: build/kvroute). KVROUTE_SANITIZED=1 says that it is a sanitizer
build, whose resident memory says nothing about the program's own.
"""

import os
import re
import subprocess
from pathlib import Path

from .client import Client, request_bytes
from .metrics import Metrics
from .process import Process
from .waiting import PATIENCE_SECS, wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("KVROUTE_BINARY", REPOSITORY / "build" / "kvroute")).resolve()
SANITIZED = os.environ.get("KVROUTE_SANITIZED") == "1"
SANITIZER_REPORT = re.compile(r"\w+Sanitizer|runtime error:")

# Every test that takes the `policy` fixture runs once for each of these.
NO_MORE_PROBES = {"health_check_interval_secs": 600, "engine_stats_interval": 600}
POLICIES = [
    *("least_delay", "roundrobin", "session", "prefixaware", "kvaware", "loadaware", "priority"),
    *("random", "power_of_two", "consistent_hash", "rendezvous_hash", "cache_aware"),
    "sticky_least_loaded",
]

LOAD_GAUGES = [
    "kvroute_requests_in_flight",
    "kvroute_buffered_bytes",
    "kvroute_continuation_bytes",
    "vllm:num_requests_running",
    "vllm:num_prefill_requests",
    "vllm:num_decoding_requests",
    "vllm_router_running_requests",
]


def worker_urls(*engines):
    """Names engines as vllm-project/router does."""
    return ["--worker-urls", *(engine.url for engine in engines)]


def static_backends(*engines):
    """Names engines as production-stack does, each with its first model."""
    return [
        *("--service-discovery", "static"),
        *("--static-backends", ",".join(engine.url for engine in engines)),
        *("--static-models", ",".join(engine.models[0] for engine in engines)),
    ]


def run_kvroute(*arguments, timeout=(6 if SANITIZED else 2) * PATIENCE_SECS):
    """Runs a command that ends by itself. A simulation is many times slower under a sanitizer."""
    command = [BINARY, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


class Router(Process):
    """A kvroute process. Options become flags: `index_memory="1M"`, `disable_retries=True`.

    An option that is None is left out.
    """

    def __init__(self, log_path, arguments, *, host="127.0.0.1", port=0, **options):
        self.host, self.port = host, port
        self._clients = []
        flags = []
        for name, value in {"host": host, "port": port, "prometheus_port": 0, **options}.items():
            if value is None:
                continue
            flag = "--" + name.replace("_", "-")
            flags += [flag] if value is True else [flag, value]
        super().__init__([BINARY, *arguments, *flags], log_path)

    def wait_until_listening(self):
        self.url, port = self.wait_for_output(r"listening on (http://\S+:(\d+))[\s\"]").groups()
        self.port = int(port)

    def stop(self):
        """Hangs up the clients, and requires a clean exit on SIGTERM."""
        for client in self._clients:
            client.close()
        status = self.terminate()
        assert not SANITIZER_REPORT.search(self.output), self.output
        assert status == 0, f"exit status {status}:\n{self.output}"

    def connect(self):
        """A connection that lasts until the test closes it, or ends."""
        self._clients.append(client := Client(self.host, self.port))
        return client

    def begin(self, target, body, headers=()):
        """Sends a POST on a new connection, and returns that without waiting for the reply."""
        client = self.connect()
        client.send(request_bytes("POST", target, body, headers))
        return client

    def request(self, method, target, body=None, headers=()):
        with Client(self.host, self.port) as client:
            return client.request(method, target, body, headers)

    def get(self, target, headers=()):
        return self.request("GET", target, None, headers)

    def post(self, target, body, headers=()):
        return self.request("POST", target, body, headers)

    def served_by(self, target, body, headers=()):
        """Sends a POST that must succeed, and returns the URL of the engine that answered."""
        response = self.post(target, body, headers)
        assert response.status == 200, response
        return response.headers.get("x-engine")

    def metrics(self):
        response = self.get("/metrics")
        assert response.status == 200, response
        return Metrics(response.body.decode())

    def wait_for_metric(self, name, expected, **labels):
        """Waits until the matching series exist and add up to `expected`."""
        wait_until(
            lambda: self.metrics().value(name, **labels) == expected,
            lambda: f"{name}{labels} to be {expected}; it is {self.metrics().select(name)}",
        )

    def healthy_engines(self):
        samples = self.metrics().select("vllm:healthy_pods_total")
        return {sample.labels["server"] for sample in samples if sample.value}

    def wait_for_engines(self, *engines):
        """Waits until these, and no others, are in the fleet and healthy."""
        urls = {engine.url for engine in engines}
        self.wait_until(lambda: self.healthy_engines() == urls, f"the engines to be {urls}")

    def wait_until_idle(self):
        """Waits until every gauge of load is zero, and returns the metrics as they then are."""

        def busy():
            metrics = self.metrics()
            assert all(metrics.select(name) for name in LOAD_GAUGES), metrics.text
            return [s for s in metrics.samples if s.name in LOAD_GAUGES and s.value != 0]

        wait_until(lambda: not busy(), lambda: f"these gauges to reach zero: {busy()}")
        return self.metrics()
