"""Runs the real kvroute binary between scripted clients and scripted engines, on loopback.

A test starts engines and a router with the fixtures of `conftest.py`:

    def test_something(start_engine, start_router):
        engine = start_engine(script=hold)
        router = start_router(worker_urls(engine), policy="roundrobin")
        client = router.begin(CHAT, chat("hello", stream=True))
        exchange = engine.next_exchange()
        exchange.start_stream()
        exchange.send(token("Hi"))
        assert client.read_head().next_event() == token("Hi")
"""

from .bodies import CHAT, MODEL, Part, chat, encode, message, multipart, prose
from .client import Client, Response, assert_error, request_bytes
from .engine import Engine, next_exchange
from .exchange import Exchange
from .metrics import Metrics
from .process import Process, reserve_port
from .router import (
    NO_MORE_PROBES,
    POLICIES,
    SANITIZED,
    Router,
    run_kvroute,
    static_backends,
    worker_urls,
)
from .scripts import DONE, answer, echo, event, hold, reply_with, token, vllm_metrics
from .streams import open_stream
from .waiting import wait_until

__all__ = [
    "CHAT",
    "DONE",
    "MODEL",
    "NO_MORE_PROBES",
    "POLICIES",
    "SANITIZED",
    "Client",
    "Engine",
    "Exchange",
    "Metrics",
    "Part",
    "Process",
    "Response",
    "Router",
    "answer",
    "assert_error",
    "chat",
    "echo",
    "encode",
    "event",
    "hold",
    "message",
    "multipart",
    "next_exchange",
    "open_stream",
    "prose",
    "reply_with",
    "request_bytes",
    "reserve_port",
    "run_kvroute",
    "static_backends",
    "token",
    "vllm_metrics",
    "wait_until",
    "worker_urls",
]
