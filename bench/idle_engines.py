"""Fake engines with nothing to do, which answer probes and scrapes in vLLM's manner."""

import asyncio
import json
from collections import Counter
from typing import cast

MODEL = "meta-llama/Llama-3.1-8B-Instruct"
LABELS = f'engine="0",model_name="{MODEL}"'
KEEP_ALIVE_S = 5
HISTOGRAMS, BUCKETS, COUNTERS = 20, 22, 40


def family(name: str, kind: str, samples: list[str]) -> list[str]:
    head = [f"# HELP {name} Stands in for one of an engine's own metrics.", f"# TYPE {name} {kind}"]
    return head + [name + sample for sample in samples]


def metrics_page() -> bytes:
    """What the router looks for, in a page as long as vLLM writes for two ranks."""
    own = f"{{{LABELS}}}"
    lines = family("process_start_time_seconds", "gauge", [" 1.7672256e+09"])
    for name in ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"):
        lines += family(f"vllm:{name}", "gauge", [f"{own} 0.0"])
    states = {"awake": 1.0, "weights_offloaded": 0.0, "discard_all": 0.0}
    sleep = [f'{{{LABELS},sleep_state="{state}"}} {value}' for state, value in states.items()]
    lines += family("vllm:engine_sleep_state", "gauge", sleep)

    counters = ["prompt_tokens", "prefix_cache_queries", "prefix_cache_hits"]
    counters += [f"filler_count_{number}" for number in range(COUNTERS - len(counters))]
    for name in counters:
        lines += family(f"vllm:{name}_total", "counter", [f"{own} 1.234567e+06"])
        lines += family(f"vllm:{name}_created", "gauge", [f"{own} 1.7672256001234567e+09"])
    for number in range(HISTOGRAMS):
        name = f"vllm:request_filler_{number}_time_seconds"
        samples = [f'_bucket{{{LABELS},le="{bound}.0"}} 12345.0' for bound in range(BUCKETS)]
        lines += family(name, "histogram", [*samples, f"_count{own} 12345.0", f"_sum{own} 678.9"])
        lines += family(f"{name}_created", "gauge", [f"{own} 1.7672256001234567e+09"])

    settings = "".join(f'filler_setting_{number}="None",' for number in range(30))
    geometry = f'{{block_size="16",engine="0",{settings}num_gpu_blocks="32768"}} 1.0'
    lines += family("vllm:cache_config_info", "gauge", [geometry])
    return "".join(f"{line}\n" for line in lines).encode()


CARD = {"id": MODEL, "object": "model", "owned_by": "vllm", "parent": None, "max_model_len": 131072}
PAGES = {
    "/health": b"",
    "/v1/models": json.dumps({"object": "list", "data": [CARD]}).encode(),
    "/metrics": metrics_page(),
}


class Fleet:
    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.connections = 0
        self._servers: list[asyncio.Server] = []

    async def add_engine(self) -> str:
        """Returns its URL."""
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Connection(self), "127.0.0.1", 0)
        self._servers.append(server)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


class Connection(asyncio.Protocol):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._received = b""
        self._hang_up: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._fleet.connections += 1

    def data_received(self, data: bytes) -> None:
        self._received += data
        if not self._received.endswith(b"\r\n\r\n"):
            return
        path = self._received.split()[1].decode()
        self._received = b""
        self._fleet.calls[path] += 1

        # Head and body are written apart, as uvicorn writes them.
        status, body = (b"200 OK", PAGES[path]) if path in PAGES else (b"404 Not Found", b"")
        self._transport.write(b"HTTP/1.1 %s\r\ncontent-length: %d\r\n\r\n" % (status, len(body)))
        self._transport.write(body)

        if self._hang_up:
            self._hang_up.cancel()
        self._hang_up = asyncio.get_running_loop().call_later(KEEP_ALIVE_S, self._transport.close)
