"""Simulated engines are killed under long streams, each of which must equal its uncut reply."""

import json
import random
import re
from collections import Counter

import pytest

from harness import CHAT, Client, Process, message, prose, request_bytes, wait_until
from harness.router import BINARY

from . import LONG, SEED

ENGINES = 6
STREAMS = 90
ROUNDS = 60 if LONG else 4
USAGE = {"stream_options": {"include_usage": True}}


def make_request(chance):
    text, limit = prose(chance.random(), 200), chance.randint(150, 250)
    common = {"model": "simulated", "stream": True, "temperature": chance.choice([0, 1])}
    stops = chance.choice([{}, {"stop": ["queue queue rank", "xyz"], "min_tokens": 100}])
    if (kind := chance.randrange(3)) == 0:
        own = {"input": text, "max_output_tokens": limit, "ignore_eos": True}
        return "/v1/responses", common | own
    prompt = {"prompt": text} if kind == 1 else {"messages": [message("user", text)]}
    path = "/v1/completions" if kind == 1 else CHAT
    return path, common | prompt | USAGE | stops | {"max_tokens": limit}


def summarise(body):
    """What a client makes of a stream, or None if the stream ended in an error."""
    events = [json.loads(data) for data in re.findall(rb"data: (\{.*)", body)]
    if any("error" in event for event in events):
        return None
    names = len(set(re.findall(rb'"((?:chatcmpl|cmpl|resp|msg)[-_]\w+)"', body)))
    last = events[-1].get("response", events[-1])
    usage = {name: count for name, count in last["usage"].items() if name.endswith("_tokens")}
    if "output" not in last:
        choices = [choice for event in events for choice in event["choices"]]
        text = "".join(c["text"] if "text" in c else c["delta"]["content"] for c in choices)
        return names, usage, text, [c["finish_reason"] for c in choices if c["finish_reason"]]

    text = "".join(event.get("delta", "") for event in events)
    is_numbered = [event["sequence_number"] for event in events] == list(range(len(events)))
    others = [event["type"] for event in events if "delta" not in event]
    return names, usage, text, is_numbered, others, re.findall(rb'"text":"([^"]*)', body)


@pytest.mark.timeout(1800 if LONG else 120)
def test_streams_outlive_their_engines(start_router, cleanup, tmp_path, figure):
    command = [BINARY, "engines", "--engines", ENGINES + 1, "--engine-speeds", 1]
    engines = Process(command, tmp_path / "engines.log")
    cleanup.callback(engines.terminate)
    listed = engines.wait_for_output(r"^(http://.*)\n")[1].split()
    ports = {url: int(url.rpartition(":")[2]) for url in listed}
    witness, *urls = listed
    router = start_router(
        ["--worker-urls", *urls], decision_headers=True, health_check_interval_secs=0.1
    )

    chance = random.Random(SEED)
    fates = Counter()
    for _ in range(ROUNDS):
        wait_until(lambda: len(router.healthy_engines()) >= ENGINES - 2, "engines to come back")
        requests = [make_request(chance) for _ in range(STREAMS)]
        clients = [router.begin(*request) for request in requests]
        responses = [client.read_head() for client in clients]

        # Engines die together, since a request that two deaths follow in turn is quarantined.
        busiest = Counter(response.headers.get("x-kvroute-engine") for response in responses)
        for url, _ in busiest.most_common(2):
            with Client("127.0.0.1", ports[url]) as engine:
                assert engine.request("POST", "/simulated/kill").status == 200

        witnesses = [Client("127.0.0.1", ports[witness]) for _ in requests]
        for direct, (path, body) in zip(witnesses, requests, strict=True):
            direct.send(request_bytes("POST", path, body))
        for client, response, direct in zip(clients, responses, witnesses, strict=True):
            with client, direct:
                got, uncut = summarise(response.body), summarise(direct.read_response().body)
            assert got in (uncut, None)
            fates["whole" if got else "broken"] += 1

    moved = router.wait_until_idle().total("kvroute_streams_moved_total")
    figure(f"seed {SEED}: {dict(fates)}, of which {moved:.0f} moved; none was wrong")
    assert moved >= 10 * ROUNDS
    assert fates["broken"] <= 0.01 * (moved + fates["broken"])
