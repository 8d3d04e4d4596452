"""A router with a tenants file, in which each tenant's key is `sk-` and its name.

A test module gets the fixtures with `pytest_plugins = ["harness.tenants"]`.
"""

import pytest

from .bodies import CHAT, chat
from .client import Client
from .metrics import Metrics
from .router import worker_urls
from .scripts import DONE, event, token
from .settings import SettingsFile

USAGE = {"prompt_tokens": 100, "completion_tokens": 20}
USAGE["prompt_tokens_details"] = {"cached_tokens": 64}
USAGE_EVENT = event({"choices": [], "usage": USAGE})


def key_of(name):
    return {"Authorization": f"Bearer sk-{name}"}


def listing(**tenants):
    return {"tenants": [{"name": n, "keys": [f"sk-{n}"], **rest} for n, rest in tenants.items()]}


def ask(router, name, headers=None, **fields):
    return router.post(CHAT, chat("hi", **fields), key_of(name) | (headers or {}))


def counting(exchange):
    """A script that reports usage as vLLM does: in a stream, only if it is asked to."""
    body = exchange.json()
    if not body.get("stream"):
        return exchange.reply({"choices": [], "usage": USAGE})
    exchange.start_stream()
    is_asked = (body.get("stream_options") or {}).get("include_usage")
    return exchange.finish(token("Hello") + USAGE_EVENT * bool(is_asked) + DONE)


def metrics_port(router):
    return int(router.wait_for_output(r"serving metrics on http://\S+:(\d+)")[1])


def all_metrics(router):
    """The page of the metrics port, which needs no key and shows every tenant."""
    with Client(router.host, metrics_port(router)) as client:
        return Metrics(client.request("GET", "/metrics").body.decode())


def used(router, name, what):
    return all_metrics(router).total(f"kvroute_tenant_{what}_total", tenant=name)


def wait_for_total(router, metric, expected, **labels):
    router.wait_until(
        lambda: all_metrics(router).total(metric, **labels) == expected,
        f"{metric}{labels} to be {expected}",
    )


@pytest.fixture
def tenants_file(tmp_path):
    return SettingsFile(tmp_path / "tenants.yaml")


@pytest.fixture
def serve_tenants(start_router, engine, tenants_file):
    """Starts a router with that file, by default before the one `engine`."""
    engine.script = counting

    def start(contents, arguments=None, **options):
        tenants_file.write(contents)
        return start_router(
            arguments or worker_urls(engine), tenants_file=tenants_file.path, **options
        )

    return start
