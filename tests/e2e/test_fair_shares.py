"""Tenants that want more than the engines have."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from harness import CHAT, Process, answer, chat, hold, prose
from harness.batches import Batches, line
from harness.router import BINARY
from harness.tenants import key_of, listing, wait_for_total

pytest_plugins = ["harness.tenants", "harness.split"]

# Two engines, which each prefill a prompt in about 10 ms.
MODEL = ["--engines", 2, "--prefill-rate", 100_000, "--step-time", "1ms", "--step-tokens", 1024]
PROMPT_BYTES = 4000


@pytest.fixture
def urls(cleanup, tmp_path):
    engines = Process([BINARY, "engines", *MODEL], tmp_path / "engines.log")
    cleanup.callback(engines.terminate)
    return engines.wait_for_output(r"(http://\S+ http://\S+)\n")[1].split()


class Load:
    """Clients that each send a new prompt as soon as the last is answered."""

    def __init__(self, router, stream, cleanup):
        self.router, self.stream = router, stream
        self.answered = []  # The tenants, in order.
        self._numbers = count()
        self._stopping = threading.Event()
        self._pool = cleanup.enter_context(ThreadPoolExecutor(256))
        cleanup.callback(self._stopping.set)

    def send(self, name):
        prompt = prose(next(self._numbers), PROMPT_BYTES)
        body = chat(prompt, model="simulated", max_tokens=2, stream=self.stream)
        response = self.router.post(CHAT, body, key_of(name))
        assert response.status == 200 and response.body, response
        self.answered.append(name)

    def saturate(self, name, clients):
        def keep_sending():
            while not self._stopping.is_set():
                self.send(name)

        for _ in range(clients):
            self._pool.submit(keep_sending)

    def next_answers(self, number):
        start = len(self.answered)
        self.router.wait_until(lambda: len(self.answered) >= start + number, f"{number} answers")
        return self.answered[start : start + number]

    def wait_for_share(self, name, share, number):
        """While a busy machine keeps the clients from saturating the engines, all get as much."""
        shares = []

        def is_reached():
            shares.append(self.next_answers(number).count(name) / number)
            return shares[-1] == pytest.approx(share, rel=0.1)

        assert any(is_reached() for _ in range(8)), shares


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("policy_name", ["least_delay", "roundrobin"])
def test_floods_get_their_weights_and_starve_nobody(
    urls, serve_tenants, cleanup, policy_name, stream
):
    contents = listing(heavy={"weight": 3}, light={}, calm={})
    router = serve_tenants(contents, ["--worker-urls", *urls], policy=policy_name)
    load = Load(router, stream, cleanup)
    load.saturate("heavy", 50)
    load.saturate("light", 50)
    load.next_answers(150)
    load.wait_for_share("heavy", 0.75, 160)

    # In a single line, each would wait for a hundred others. A busy client only adds to a wait.
    waits = []
    for _ in range(5):
        start = len(load.answered)
        load.send("calm")
        waits.append(len(load.answered) - start)
    assert min(waits) < 50


@pytest.mark.parametrize("past", ["a job", "the background class"])
def test_idle_time_that_a_tenant_has_used_is_not_held_against_it(
    urls, serve_tenants, tenants_file, cleanup, past
):
    contents = listing(ann={} if past == "a job" else {"class": "background"}, bob={})
    router = serve_tenants(contents, ["--worker-urls", *urls], enable_batch_api=True)
    load = Load(router, False, cleanup)
    if past == "a job":
        bodies = [
            chat(prose(-n, PROMPT_BYTES), model="simulated", max_tokens=2) for n in range(300)
        ]
        api = Batches(router, "sk-ann")
        api.wait_for_end(api.start([line(f"line-{n}", body) for n, body in enumerate(bodies)]))
    load.saturate("ann", 50)
    load.next_answers(60 if past == "a job" else 300)
    tenants_file.reload(router, listing(ann={}, bob={}))

    # Requests keep the class that they came with, so these answers are left out.
    load.next_answers(60)
    load.saturate("bob", 50)

    # Bob first makes up for Ann's ordinary requests, but must not do so for the other 300.
    load.next_answers(160)
    assert load.next_answers(100).count("ann") > 30


def test_a_clients_priority_orders_only_its_own_tenants_requests(engine, serve_tenants):
    router = serve_tenants(listing(ann={}, bob={}), max_engine_requests=1)
    engine.script = hold
    router.begin(CHAT, chat("occupant"), key_of("ann"))
    exchange = engine.next_exchange()
    waiting = [("ann", -100), ("ann", -300), ("ann", -200), ("bob", 100)]
    for number, (name, priority) in enumerate(waiting, 1):
        router.begin(CHAT, chat(f"{name} {priority}", priority=priority), key_of(name))
        wait_for_total(router, "kvroute_requests_queued", number)

    order = []
    for _ in waiting:
        answer(exchange)
        exchange = engine.next_exchange()
        order.append(exchange.json()["messages"][0]["content"])
    assert order.index("bob 100") <= 1
    assert [text for text in order if "ann" in text] == ["ann -300", "ann -200", "ann -100"]


def test_tenants_take_turns_for_the_prefill_in_a_split_fleet(
    urls, start_engine, serve_tenants, cleanup
):
    decode = start_engine(models=["simulated"])
    flags = ["--vllm-pd-disaggregation", "--prefill", urls[0], "--decode", decode.url]
    load = Load(serve_tenants(listing(heavy={"weight": 3}, light={}), flags), False, cleanup)
    load.saturate("heavy", 30)
    load.saturate("light", 30)
    load.next_answers(100)
    load.wait_for_share("heavy", 0.75, 100)
