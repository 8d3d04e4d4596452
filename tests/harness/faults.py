"""Engines that fail as real ones do, in each kind of fleet and under both routers' flags.

A test module gets the fixtures with `pytest_plugins = ["harness.faults"]`.
"""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import pytest

from .apis import CHATS, ENGINE_DEAD, api_of, error_in, without_comments
from .bodies import MODEL, prose
from .router import static_backends, worker_urls
from .scripts import answer
from .split import ORCHESTRATED, SPLIT, prefilled
from .waiting import wait_until

CLOSED, OPEN, HALF_OPEN = range(3)
BAD_MARK = "a request that no engine can serve"

_seeds = count()


class Layout(NamedTuple):
    """Whose flags name the engines under test, and which role those engines have."""

    flags: str
    role: str

    def __str__(self):
        return f"{self.flags}-{self.role}"

    def arguments(self, engines, partners):
        if self.role == "whole":
            return (worker_urls if self.flags == "vllm" else static_backends)(*engines)

        prefills, decodes = (engines, partners) if self.role == "prefill" else (partners, engines)
        roles = ["prefill"] * len(prefills) + ["decode"] * len(decodes)
        if self.flags == "vllm":
            named = zip(roles, [*prefills, *decodes], strict=True)
            return [SPLIT, *(word for role, engine in named for word in (f"--{role}", engine.url))]
        return [
            *ORCHESTRATED.flags,
            *static_backends(*prefills, *decodes),
            *("--static-model-labels", ",".join(roles)),
            *("--prefill-model-labels", "prefill", "--decode-model-labels", "decode"),
        ]


LAYOUTS = [Layout(f, role) for f in ("vllm", "stack") for role in ("whole", "prefill", "decode")]
PLAIN_LAYOUTS = [layout for layout in LAYOUTS if layout.role == "whole"]
# A prefill engine is never asked for a stream.
STREAMING_LAYOUTS = [layout for layout in LAYOUTS if layout.role != "prefill"]


def over_layouts(layouts=LAYOUTS):
    return pytest.mark.parametrize("layout", layouts, ids=str)


def over_apis(apis):
    return pytest.mark.parametrize("api", apis, ids=str)


streamed_or_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "unstreamed"])


def new_text():
    """A prompt that shares no prefix with any other."""
    return prose(next(_seeds), 400)


def is_streamed(exchange):
    return bool(exchange.json().get("stream"))


def serve(exchange):
    """The script of a sound engine of any role."""
    if (exchange.json().get("kv_transfer_params") or {}).get("do_remote_decode"):
        prefilled(exchange)
    elif is_streamed(exchange):
        exchange.start_stream()
        exchange.finish(api_of(exchange).whole_stream(exchange.engine))
    else:
        answer(exchange)


def serve_slowly(exchange):
    """Takes long enough that an engine which fails at once looks idle beside this one."""
    time.sleep(0.01)
    serve(exchange)


def accept(exchange):
    """Sends what vLLM sends before it queues a request: for a stream, the head and the preamble."""
    if is_streamed(exchange):
        exchange.start_stream()
        if preamble := api_of(exchange).preamble(exchange.engine):
            exchange.send(preamble)


def accept_and_drop(exchange):
    accept(exchange)
    exchange.drop()


def refuse(status, text="The engine cannot serve this request."):
    return lambda exchange: exchange.reply(api_of(exchange).error(status, text), status)


def fail_after_accepting(status=500, text=ENGINE_DEAD):
    """A stream gets a 200 and then fails, and any other request gets the error's status."""

    def script(exchange):
        if not is_streamed(exchange):
            return refuse(status, text)(exchange)
        accept(exchange)
        return api_of(exchange).fail_stream(exchange, status, text)

    return script


def on_bad_requests(fault, otherwise=serve):
    return lambda exchange: (fault if BAD_MARK.encode() in exchange.body else otherwise)(exchange)


def side_by_side(check, cases):
    """Calls `check(*case)` for all the cases at once, so that their long waits overlap."""
    with ThreadPoolExecutor(len(cases)) as pool:
        runs = [(case, pool.submit(check, *case)) for case in cases]
    failures = []
    for case, run in runs:
        if failure := run.exception():
            failure.add_note("in the case " + ", ".join(map(str, case)))
            failures.append(failure)
    if failures:
        raise BaseExceptionGroup(f"{len(failures)} of {len(cases)} cases failed", failures)


class Deployment:
    """A router and the engines under test. In a split fleet, the other role's engines are sound."""

    def __init__(self, router, engines, partners):
        self.router, self.engines, self.partners = router, engines, partners
        self.broken = None

    def run(self, script):
        for engine in self.engines:
            engine.script = script

    def break_first_engine_asked(self, fault, others=serve):
        """Makes sure that a request meets the fault, whichever engine the policy chooses."""
        lock = threading.Lock()

        def script(exchange):
            with lock:
                self.broken = self.broken or exchange.engine
            (fault if exchange.engine is self.broken else others)(exchange)

        self.broken = None
        self.run(script)

    def hold(self, first_step=lambda exchange: None):
        """Makes the engines hold all requests, and returns the list in which those will appear."""
        held = []

        def script(exchange):
            first_step(exchange)
            held.append(exchange)

        self.run(script)
        return held

    def attempts(self, text=""):
        """The requests that the engines have received, or only those whose body holds `text`."""
        return [x for engine in self.engines for x in engine.exchanges if text.encode() in x.body]

    def begin(self, text=None, api=CHATS, **fields):
        return self.router.begin(api.path, api.request(text or new_text(), **fields))

    def ask(self, text=None, api=CHATS, query="", **fields):
        return self.router.post(api.path + query, api.request(text or new_text(), **fields))

    def ask_many(self, number, clients=8, **fields):
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(lambda _: self.ask(**fields), range(number)))

    def assert_served(self, response, api=CHATS):
        """Requires one engine's whole answer, with nothing left in it of any other attempt."""
        assert error_in(response) is None, response
        if response.headers.get("content-type").startswith("text/event-stream"):
            answers = [api.whole_stream(engine) for engine in self.engines + self.partners]
            assert without_comments(response.body) in answers
        else:
            assert b"Hello there" in response.body

    def assert_serves(self, number, api=CHATS, **fields):
        for response in self.ask_many(number, api=api, **fields):
            self.assert_served(response, api)

    def breaker(self, engine):
        return self.router.metrics().value("vllm_router_cb_state", worker=engine.url)

    def breakers(self):
        return {self.breaker(engine) for engine in self.engines}

    def outcomes(self, engine, outcome):
        metrics = self.router.wait_until_idle()
        return metrics.total("vllm_router_cb_outcomes_total", worker=engine.url, outcome=outcome)

    def spread_of_a_burst(self, size):
        """Opens that many requests at once, all of which must succeed, and counts each engine's."""
        held = self.hold()
        clients = [self.begin() for _ in range(size)]
        wait_until(
            lambda: len(held) + sum(client.has_input(0) for client in clients) >= size,
            "each request to reach an engine or to be refused",
        )
        self.run(serve)
        for exchange in held:
            serve(exchange)
        for client in clients:
            with client:
                self.assert_served(client.read_response())
        return Counter(exchange.engine for exchange in held)

    def wait_for_full_service(self):
        """Waits until each engine takes at least half of its share of a burst of requests."""

        def all_take_part():
            spread = self.spread_of_a_burst(6 * len(self.engines))
            return all(spread[engine] >= 3 for engine in self.engines)

        wait_until(all_take_part, "every engine to take its share of requests")


def unless_hung_up(send, *arguments):
    """Sends on a connection that the router may have closed, and says whether that worked."""
    with suppress(OSError):
        send(*arguments)
        return True
    return False


@pytest.fixture
def deploy(start_engine, start_router):
    def start(layout, size=0, models=(), **options):
        """Starts `size` engines of the usual model, and one more for each of `models`."""
        names = [MODEL] * size + list(models)
        engines = [start_engine(script=serve, models=[name]) for name in names]
        partnered = dict.fromkeys(names) if layout.role != "whole" else ()
        partners = [start_engine(script=serve, models=[name]) for name in partnered]
        if partners and (policy := options.pop("policy", None)):
            options[f"{layout.role}_policy"] = policy
        router = start_router(layout.arguments(engines, partners), **options)
        router.wait_for_engines(*engines, *partners)
        return Deployment(router, engines, partners)

    return start
