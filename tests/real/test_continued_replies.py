"""Greedy replies of a real model are broken off at seeded places, and go on at a second engine.

A vLLM takes half a minute to start, so most breaks are made by a relay that cuts the connection
after a chosen event. Other tests kill the engines' processes.
"""

import json
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from llama_server import HOST, MODEL
from whole_vllm import RUN_THE_MODEL

from harness import CHAT, DONE, Client, chat, message, request_bytes, worker_urls
from harness.apis import error_in
from harness.official import anthropic_client, openai_client
from harness.writers import chunks_in, text_in

MOVED = "kvroute_streams_moved_total"
CUTS = 100
TOKENS = 28
GREEDY = {"model": MODEL, "temperature": 0, "max_tokens": TOKENS}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
QUICK = {"retry_max_backoff_ms": 50, "disable_circuit_breaker": True}
GREETING = 'She said "你好" 😀\n\nHe said "再见"\nand left.'
POEM = message("user", "Write a poem of four short lines about rain.")

REQUESTS = [
    (CHAT, chat(POEM)),
    (CHAT, chat("List three fruits, one on each line, in quotes.", stop=["Anything else"])),
    (CHAT, chat(*["Say the greeting.", message("assistant", GREETING)] * 2, "Say the greeting.")),
    ("/v1/completions", {"prompt": f"{GREETING}\n" * 3}),
    ("/v1/completions", {"prompt": 'def greet(name):\n    """Returns'}),
]


@pytest.fixture(params=["vLLM", "llama.cpp"])
def make(request):
    return request.param


@pytest.fixture
def engines(make, request):
    if make == "llama.cpp":
        return request.getfixturevalue("start_llamas")(2)
    vllms = request.getfixturevalue("vllms")
    for engine in vllms:
        engine.set_step_times(RUN_THE_MODEL)
    return vllms


class Relays:
    """Stands before each engine, and cuts the next stream after `events_left` events.

    It reads no `Response.body`, on which all threads share one lock until Python 3.12.
    """

    def __init__(self, start_engine, engines):
        self.events_left = None
        self.fronts = [start_engine(models=[MODEL], script=self._relay_to(e)) for e in engines]
        for front in self.fronts:
            front.routes["/v1/models"] = front.routes["/metrics"] = front.script

    def _relay_to(self, engine):
        def relay(exchange):
            with Client(HOST, engine.port) as client:
                headers = {"Content-Type": "application/json"}
                client.send(request_bytes(exchange.method, exchange.target, exchange.body, headers))
                response = client.read_head(exchange.method)
                kind = response.headers.get("content-type") or "text/plain"
                if "event-stream" in kind:
                    self._pass_stream(response, exchange)
                else:
                    exchange.reply(b"".join(response.pieces), response.status, content_type=kind)

        return relay

    def _pass_stream(self, response, exchange):
        count, self.events_left = self.events_left, None
        exchange.start_stream()
        if count is None:
            exchange.finish(*response.pieces)
            return
        for _ in range(count):
            exchange.send(response.next_event())
        exchange.drop()


@pytest.fixture
def start_relayed(start_engine, start_router):
    def start(engines):
        relays = Relays(start_engine, engines)
        router = start_router(worker_urls(*relays.fronts), **QUICK)
        router.wait_for_engines(*relays.fronts)
        return router, relays

    return start


def summarise(response):
    assert not error_in(response) and response.body.endswith(DONE), response.body
    chunks = chunks_in(response.body)
    assert len({chunk["id"] for chunk in chunks}) == 1
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    endings = [choice["finish_reason"] for choice in choices if choice["finish_reason"]]
    usage = chunks[-1]["usage"]
    return text_in(response.body), endings, usage["prompt_tokens"], usage["completion_tokens"]


def test_replies_that_are_cut_equal_the_uncut_reply(engines, start_relayed, make, report):
    router, relays = start_relayed(engines)
    uncut = [router.post(path, body | GREEDY | STREAMED) for path, body in REQUESTS]
    texts = [text_in(response.body) for response in uncut]
    assert all(mark in "".join(texts) for mark in ("\n\n", '"', "😀", "你好")), texts

    places = [(n, cut) for n, r in enumerate(uncut) for cut in range(1, len(chunks_in(r.body)))]
    differences = []
    for number, cut in random.Random(1).sample(places, CUTS):
        path, body = REQUESTS[number]
        relays.events_left = cut
        got = summarise(router.post(path, body | GREEDY | STREAMED))
        if got != (expected := summarise(uncut[number])):
            differences.append(f"\n  after {cut} events: {got}, for {expected}")

    report(f"{make}: {CUTS - len(differences)} of {CUTS} equal{''.join(differences)}")
    assert router.metrics().total(MOVED) == CUTS
    assert len(differences) <= 0.05 * CUTS


def write_thinking_tokenizer(checkpoint, folder):
    """Gives the tags of reasoning the ids of two rare words, which the model can then copy."""
    shutil.copy(Path(checkpoint, "config.json"), folder)
    settings = json.loads(Path(checkpoint, "tokenizer_config.json").read_text())
    del settings["added_tokens_decoder"]  # It would override the added tokens below.
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    tokenizer = json.loads(Path(checkpoint, "tokenizer.json").read_text())
    model = tokenizer["model"]
    for tag, word in ("<think>", "Ġumbrella"), ("</think>", "Ġelephants"):
        model["vocab"][tag] = number = model["vocab"].pop(word)
        model["merges"] = [m for m in model["merges"] if "".join(m).replace(" ", "") != word]
        added = tokenizer["added_tokens"][0] | {"id": number, "content": tag, "special": False}
        tokenizer["added_tokens"].append(added)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def test_reasoning_is_continued_or_else_ends_in_an_error(
    make, request, start_relayed, tmp_path, report
):
    """One engine stands behind both relays, since a continuation asks nothing of its cache."""
    template = Path(__file__).with_name("thinking_template.jinja")
    if make == "vLLM":
        tokenizer = write_thinking_tokenizer(request.getfixturevalue("checkpoint"), tmp_path)
        flags = ["--tokenizer", tokenizer, "--chat-template", template]
        flags += ["--reasoning-parser", "deepseek_r1"]
        (engine,) = request.getfixturevalue("start_vllms")(1, flags=flags)
        engine.set_step_times(RUN_THE_MODEL)
    else:
        (engine,) = request.getfixturevalue("start_llamas")(1, "--chat-template-file", template)
    router, relays = start_relayed([engine, engine])

    thought, answer = "The user wants the code word again.", "The code word is blue river."
    turn = message("assistant", answer, reasoning=thought, reasoning_content=thought)
    body = chat(*["Say it.", turn] * 3, "Say it.") | GREEDY | STREAMED

    def texts(response):
        names = "reasoning" if make == "vLLM" else "reasoning_content", "content"
        return [text_in(response.body, name) for name in names]

    uncut = router.post(CHAT, body)
    assert all(texts(uncut)), texts(uncut)
    ended = []
    cuts = range(2, len(chunks_in(uncut.body)) - 2)
    for cut in cuts:
        relays.events_left = cut
        response = router.post(CHAT, body)
        if error_in(response):
            ended.append(cut)
            assert all(map(str.startswith, texts(uncut), texts(response)))
        else:
            assert texts(response) == texts(uncut), cut
    report(f"{make}: of cuts after {cuts[0]} to {cuts[-1]} events, {ended} ended in an error")
    assert len(ended) <= 1


def test_the_official_clients_notice_nothing_in_the_other_apis(engines, start_relayed, make):
    router, relays = start_relayed(engines)

    def respond(client):
        options = {"model": MODEL, "temperature": 0, "max_output_tokens": TOKENS}
        with client.responses.create(input=POEM["content"], stream=True, **options) as stream:
            events = list(stream)
        deltas = "".join(e.delta for e in events if e.type == "response.output_text.delta")
        final = events[-1].response
        assert final.id == events[0].response.id and final.output_text == deltas
        return deltas, final.usage.input_tokens, final.usage.output_tokens

    def write_message(client):
        options = {"model": MODEL, "max_tokens": TOKENS, "extra_body": {"temperature": 0}}
        with client.messages.stream(messages=[POEM], **options) as stream:
            final = stream.get_final_message()
        return [block.text for block in final.content], final.usage.output_tokens

    cases = [(openai_client, respond), (anthropic_client, write_message)]
    for connect, ask in cases if make == "llama.cpp" else cases[:1]:
        with connect(router, timeout=120) as client:
            uncut = ask(client)
            relays.events_left = 9
            assert ask(client) == uncut
    assert router.metrics().total(MOVED) == 1 + (make == "llama.cpp")


@pytest.mark.parametrize(
    ("make", "end"),
    [
        *(("vLLM", end) for end in ("drain", "terminate", "kill_core", "kill")),
        *(("llama.cpp", end) for end in ("drain", "terminate", "kill")),
    ],
)
def test_the_openai_client_outlives_an_engine(engines, make, end, start_router):
    router = start_router(worker_urls(*engines), decision_headers=True)
    router.wait_for_engines(*engines)
    ended = threading.Lock()

    def end_engine(url):
        (engine,) = [engine for engine in engines if engine.url == url]
        if end == "drain":
            router.post("/kvroute/drain", {"url": url, "deadline_secs": 0})
        elif end == "terminate":
            engine.send_signal(signal.SIGTERM)
        elif make == "llama.cpp":
            engine.send_signal(signal.SIGKILL)
        else:
            getattr(engine, end)()

    def ask(client, pieces_before_end=None):
        stream = client.chat.completions.create(messages=[POEM], **GREEDY, **STREAMED)
        chunks = []
        for chunk in stream:
            chunks.append(chunk)
            if len(chunks) == pieces_before_end and ended.acquire(blocking=False):
                end_engine(stream.response.headers["x-kvroute-engine"])
        text = "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)
        usage = chunks[-1].usage
        return len({c.id for c in chunks}), text, usage.prompt_tokens, usage.completion_tokens

    with openai_client(router, timeout=120) as client, ThreadPoolExecutor(3) as pool:
        uncut = ask(client)
        assert list(pool.map(ask, [client] * 3, [6] * 3)) == [uncut] * 3
    assert router.metrics().total(MOVED) > 0
