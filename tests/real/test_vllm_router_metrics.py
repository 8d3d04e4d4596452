"""The real vllm-router and kvroute get the same traffic: do their metrics say the same?"""

from contextlib import ExitStack, suppress

import real_vllm_router

from downloads import install_peer
from harness import CHAT, MODEL, Client, Metrics, Process, chat, reply_with, reserve_port
from harness.router import worker_urls

HOST = real_vllm_router.HOST
POLICY = ["--policy", "round_robin"]
EMBEDDING = ("/v1/embeddings", {"model": MODEL, "input": "hello"})


def play(port, engines):
    """Every request goes twice, so it does not matter which engine is first."""

    def send(status, *request):
        for _ in engines:
            with Client(HOST, port) as client:
                assert client.post(*request).status == status

    for request in (CHAT, chat("hello")), (CHAT, chat("hello", stream=True)), EMBEDDING:
        send(200, *request)
    scripts = [engine.script for engine in engines]
    for engine in engines:
        engine.script = reply_with(status=400)
    send(400, *EMBEDDING)
    for engine, script in zip(engines, scripts, strict=True):
        engine.script = script


def comparable(metrics):
    """Of series that hold or depend on a time, only the name and labels can be compared."""
    return {
        (sample.name, frozenset(sample.labels.items())): (
            "a time" if sample.name.endswith(("_sum", "_bucket")) else sample.value
        )
        for sample in metrics.samples
    }


def test_every_series_of_theirs_is_ours_too(start_engines, start_router, cleanup, tmp_path):
    engines = start_engines(2)
    with ExitStack() as stack:
        port, metrics_port = (stack.enter_context(reserve_port()).getsockname()[1] for _ in "ab")
    command = [
        *(install_peer("vllm-router"), *worker_urls(*engines), *POLICY),
        *("--host", HOST, "--port", port, "--worker-startup-check-interval", 1),
        *("--prometheus-host", HOST, "--prometheus-port", metrics_port),
    ]
    real = Process(command, tmp_path / "vllm-router.log")
    cleanup.callback(real.terminate)

    def serving():
        with suppress(ConnectionRefusedError), Client(HOST, port):
            return True

    real.wait_until(serving, "it to serve", timeout=60)
    play(port, engines)
    with Client(HOST, metrics_port) as client:
        theirs = comparable(Metrics(client.request("GET", "/metrics").body.decode()))

    router = start_router([*worker_urls(*engines), *POLICY])
    play(router.port, engines)
    ours = comparable(router.wait_until_idle())

    assert theirs[("vllm_router_generate_duration_seconds_count", frozenset())] == 6
    assert {series: ours.get(series) for series in theirs} == theirs
