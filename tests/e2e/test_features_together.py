"""Tenants, a model route, holds, moves, reloads and a job at once, through the official clients."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from harness import Process, prose
from harness.batches import jsonl, line
from harness.official import anthropic_client, openai_client
from harness.router import BINARY
from harness.settings import SettingsFile
from harness.tenants import all_metrics, listing, used, wait_for_total

pytest_plugins = ["harness.tenants"]

MODEL = ["--engines", 1, "--prefill-rate", 50_000, "--step-time", "3ms", "--step-tokens", 512]
ROUTE = {"name": "chat", "targets": [{"model": "simulated"}]}
TOKENS = 60
LINES = 40


def request(number):
    messages = [{"role": "user", "content": prose(number, 6000)}]
    return {"model": "chat", "messages": messages, "max_tokens": TOKENS}


def test_nobody_notices_a_reload_a_drain_and_a_crash(
    serve_tenants, tenants_file, cleanup, tmp_path
):
    engines = {}
    for number in range(3):
        process = Process([BINARY, "engines", *MODEL], tmp_path / f"engine-{number}.log")
        cleanup.callback(process.terminate)
        engines[process.wait_for_output(r"(http://\S+)\n")[1]] = process
    settings = SettingsFile(tmp_path / "settings.yaml").write({"model_routes": [ROUTE]})
    ann = {"models": ["chat"], "isolate_cache": True, "max_concurrent_requests": 100}
    router = serve_tenants(
        listing(ann=ann, bob={}), [*settings, "--worker-urls", *engines], enable_batch_api=True
    )
    wait_for_total(router, "vllm:healthy_pods_total", len(engines))

    bob = openai_client(router, key="sk-bob")
    rows = [line(f"line-{number}", request(-number)) for number in range(LINES)]
    file = bob.files.create(file=("in.jsonl", jsonl(rows)), purpose="batch")
    job = bob.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )

    chats, messages = openai_client(router, key="sk-ann"), anthropic_client(router, key="sk-ann")
    numbers, stopping, answered = count(1), threading.Event(), []

    def stream_chat():
        chunks = list(chats.chat.completions.create(**request(next(numbers)), stream=True))
        assert len({chunk.id for chunk in chunks}) == 1
        assert chunks[-1].choices[0].finish_reason == "length"
        words = "".join(chunk.choices[0].delta.content or "" for chunk in chunks).split()
        assert len(words) == TOKENS and words.count("Simulated") == 1
        return TOKENS

    def create_message():
        return messages.messages.create(**request(next(numbers))).usage.output_tokens

    def keep_sending(send):
        while not stopping.is_set():
            answered.append(send())

    pool = cleanup.enter_context(ThreadPoolExecutor(16))
    cleanup.callback(stopping.set)
    clients = [
        pool.submit(keep_sending, send) for send in [stream_chat] * 14 + [create_message] * 2
    ]
    router.wait_until(lambda: len(answered) > len(clients), "the first replies")

    def drain_briefly():
        """A drain may come at a moment when its engine has no stream."""
        for url in engines:
            assert router.post("/kvroute/drain", {"url": url, "deadline_secs": 0}).status == 200
            moved = all_metrics(router).total("kvroute_streams_moved_total")
            router.post("/kvroute/resume", {"url": url})
        return moved

    assert not tenants_file.reload(router, listing(bob={"weight": 2}, ann=ann | {"weight": 3}))
    router.wait_until(drain_briefly, "a move")
    next(iter(engines.values())).send_signal(signal.SIGKILL)
    assert not tenants_file.reload(router, listing(ann=ann, bob={}, cat={}))
    stopping.set()
    for client in clients:
        client.result()

    router.wait_until(lambda: bob.batches.retrieve(job.id).status == "completed", "the job's end")
    assert bob.batches.retrieve(job.id).request_counts.completed == LINES
    assert used(router, "ann", "output_tokens") == sum(answered)
    assert used(router, "bob", "output_tokens") == TOKENS * LINES
    assert all_metrics(router).total("kvroute_tenant_requests_in_flight") == 0
    assert all_metrics(router).total("kvroute_queue_seconds_count") > 0
