"""Scripted fleets of prefill and decode engines, one for each way of transferring KV cache.

A test module gets the fixtures with `pytest_plugins = ["harness.split"]`.
"""

from collections import Counter
from typing import NamedTuple

import pytest

from .bodies import MODEL
from .engine import next_exchange
from .registration import Registrar, registration
from .router import static_backends
from .scripts import answer, hold, reply_with

RANK_HEADER = "X-data-parallel-rank"
SPLIT = "--vllm-pd-disaggregation"


class Flow(NamedTuple):
    """How a fleet is named to the router, and how its legs are expected to run."""

    name: str
    flags: tuple
    together: bool = False
    labelled: bool = False  # Engines are named as production-stack does.
    registration: dict | None = None  # Engines name themselves, adding these fields.


NIXL = Flow("nixl", (SPLIT,))
MOONCAKE = Flow("mooncake", (SPLIT, "--kv-connector", "mooncake"))
P2P_NCCL = Flow("p2p_nccl", (SPLIT,), registration={})
MORIIO_READ = Flow(
    "moriio_read", (SPLIT, "--kv-connector", "moriio"), registration={"transfer_mode": "READ"}
)
MORIIO_WRITE = Flow(
    "moriio_write", MORIIO_READ.flags, together=True, registration={"transfer_mode": "WRITE"}
)
SGLANG = Flow("sglang", ("--pd-disaggregation",), together=True)
STACK = Flow("stack", ("--routing-logic", "disaggregated_prefill"), labelled=True)
ORCHESTRATED = Flow(
    "orchestrated", ("--routing-logic", "disaggregated_prefill_orchestrated"), labelled=True
)
FLOWS = [NIXL, MOONCAKE, P2P_NCCL, MORIIO_READ, MORIIO_WRITE, SGLANG, STACK, ORCHESTRATED]

# Different for each role, so that a test can tell whose figure a leg was given.
TP_SIZES = {"P": 2, "D": 4}


def over(*flows):
    """Runs a test once for each flow."""
    return pytest.mark.parametrize("flow", flows, ids=lambda flow: flow.name)


def transfer_params(engine, **changes):
    """What a prefill engine tells its decode engine."""
    return {
        "do_remote_prefill": True,
        "do_remote_decode": False,
        "remote_block_ids": [7, 8, 9],
        "remote_engine_id": f"engine-{engine.port}",
        "remote_host": "side-channel.invalid",
        "remote_port": 5600,
        "tp_size": TP_SIZES["P"],
        **changes,
    }


def prefilled(exchange, **changes):
    """A prefill engine's script: one token that no client should see, and where the cache is."""
    choice = {"index": 0, "message": {"role": "assistant", "content": "Discarded"}}
    params = transfer_params(exchange.engine, **changes)
    exchange.reply({"model": MODEL, "choices": [choice], "kv_transfer_params": params})


def prefilled_for_push(exchange, **changes):
    prefilled(exchange, transfer_mode="push", **changes)


def ranked_metrics(ranks, running=()):
    """A script for `/metrics` of an engine with these ranks, of which `running` are busy."""
    lines = [
        f'vllm:num_requests_{state}{{engine="{rank}",model_name="{MODEL}"}} {count}.0\n'
        for state in ("running", "waiting")
        for rank in ranks
        for count in [50 if state == "running" and rank in running else 0]
    ]
    return reply_with("".join(lines), content_type="text/plain; version=0.0.4")


def rank_of(exchange):
    rank = exchange.headers.get(RANK_HEADER)
    return None if rank is None else int(rank)


def transfer_address(engine):
    """What an engine registers for its peers to reach it by. No router connects to it."""
    return registration(engine, "P")["zmq_address"]


def legs_counted(router):
    """The decisions so far, by "decision/reason"."""
    counts = Counter()
    for triple, count in router.wait_until_idle().decisions().items():
        counts[triple.partition("/")[2]] += int(count)
    return counts


class SplitFleet:
    """Engines of both roles. Any router that takes `arguments` can be put before them."""

    def __init__(self, flow, prefills, decodes, ranks, start_engine):
        self.flow, self.prefills, self.decodes = flow, prefills, decodes
        self.prefill, self.decode = prefills[0], decodes[0]
        self.engines = [*prefills, *decodes]
        self.bootstraps = {}
        self._sizes = dict.fromkeys(prefills, ranks[0]) | dict.fromkeys(decodes, ranks[1])
        for engine, size in self._sizes.items():
            engine.routes["/metrics"] = ranked_metrics(range(size))
        if flow in (MOONCAKE, SGLANG):
            for engine in prefills:
                ids = {n: {"engine_id": f"engine-{engine.port}-{n}"} for n in range(ranks[0])}
                self.bootstraps[engine] = start_engine()
                self.bootstraps[engine].routes["/query"] = reply_with(ids)

    def arguments(self, registration_port=0):
        if self.flow.registration is not None:
            return [*self.flow.flags, "--vllm-discovery-address", f"127.0.0.1:{registration_port}"]
        return [*self.flow.flags, *self._naming()]

    def registrations(self):
        """What the engines say of themselves, in the flows in which they do."""
        if self.flow.registration is None:
            return []
        messages = []
        for role, engines in (("P", self.prefills), ("D", self.decodes)):
            fields = dict(self.flow.registration)
            if "transfer_mode" in fields:
                fields |= {"tp_size": TP_SIZES[role], "dp_size": self._sizes[engines[0]]}
            messages += [registration(engine, role, **fields) for engine in engines]
        return messages

    def hold(self):
        for engine in self.engines:
            engine.script = hold

    def next_prefill(self):
        return next_exchange(self.prefills)

    def next_decode(self):
        return next_exchange(self.decodes)

    def next_legs(self):
        return self.next_prefill(), self.next_decode()

    def _naming(self):
        if self.flow.labelled:
            labels = ["first"] * len(self.prefills) + ["second"] * len(self.decodes)
            return [
                *static_backends(*self.engines),
                *("--static-model-labels", ",".join(labels)),
                *("--prefill-model-labels", "first", "--decode-model-labels", "second"),
            ]
        words = []
        for engine in self.prefills:
            port = [self.bootstraps[engine].port] if self.bootstraps else []
            words += ["--prefill", engine.url, *port]
        for engine in self.decodes:
            words += ["--decode", engine.url]
        return words


@pytest.fixture
def start_fleet(start_engine, start_engines):
    def start(flow=NIXL, prefills=1, decodes=1, ranks=(1, 1)):
        """`ranks` are those of each prefill engine and of each decode engine."""
        roles = start_engines(prefills, script=prefilled), start_engines(decodes, script=answer)
        return SplitFleet(flow, *roles, ranks, start_engine)

    return start


@pytest.fixture
def route(start_router, cleanup):
    """Starts a router before a fleet, and waits until it can use every engine."""

    def start(fleet, *arguments, **options):
        router = start_router([*fleet.arguments(), *arguments], **options)
        if messages := fleet.registrations():
            cleanup.enter_context(Registrar(router)).keep(*messages)
        for engine in fleet.engines:
            router.wait_for_metric("vllm:healthy_pods_total", 1, server=engine.url)
        return router

    return start
