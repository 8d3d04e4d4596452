"""Fixtures that start routers and engines, and check at the end of a test that all went well."""

import os
import resource
from contextlib import ExitStack
from itertools import count

import pytest

pytest.register_assert_rewrite("harness")

from harness import (  # noqa: E402
    POLICIES,
    SANITIZED,
    Engine,
    Router,
    reserve_port,
    static_backends,
    worker_urls,
)
from harness.kv_events import Publisher  # noqa: E402
from harness.store import CONNECTED, Store  # noqa: E402

# Stress tests, and fleets side by side, need more descriptors than the usual soft limit of 1024.
_, DESCRIPTORS_MAX = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS_MAX, DESCRIPTORS_MAX))

# Without these, one policy does not start and two open a fixed port.
POLICY_OPTIONS = {
    "session": {"session_key": "x-session-id"},
    "kvaware": {"lmcache_controller_port": 0},
    "loadaware": {"lmcache_controller_port": 0},
}


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch, tmp_path):
    # No router may find the credentials of a cluster that the test did not start.
    for name in "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT", "KUBECONFIG":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))

    for name in ("VLLM_API_KEY", "OPENAI_API_KEY", "RUST_LOG", "KVROUTE_SHARED_STATE"):
        monkeypatch.delenv(name, raising=False)
    for name in "STATE_DIRECTORY", "XDG_STATE_HOME":
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def cleanup():
    """Undoes in reverse order, so that a router stops before the engines behind it."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_engine(cleanup):
    def start(**options):
        engine = Engine(**options)
        cleanup.callback(engine.close)
        return engine

    return start


@pytest.fixture
def start_engines(start_engine):
    return lambda number, **options: [start_engine(**options) for _ in range(number)]


@pytest.fixture
def start_pods(start_engine, cleanup):
    """Starts engines that share one port as pods do, each on a loopback address of its own."""
    port = cleanup.enter_context(reserve_port()).getsockname()[1]
    hosts = (f"127.0.77.{number}" for number in count(1))
    return lambda number, **options: [
        start_engine(host=next(hosts), port=port, **options) for _ in range(number)
    ]


@pytest.fixture
def start_router(cleanup, tmp_path, request):
    numbers = count()

    def start(arguments, *, wait=True, **options):
        if "policy" in request.fixturenames:
            options = POLICY_OPTIONS.get(options.get("policy"), {}) | options
        router = Router(tmp_path / f"kvroute-{next(numbers)}.log", arguments, **options)
        cleanup.callback(lambda: print(router.output))  # pytest shows it if the test fails.
        cleanup.callback(router.stop)
        if wait:
            router.wait_until_listening()
        return router

    return start


@pytest.fixture
def engine(start_engine):
    return start_engine()


@pytest.fixture
def router(start_router, engine):
    """A router with default settings before the one `engine`."""
    return start_router(worker_urls(engine))


@pytest.fixture
def start_store(cleanup, tmp_path):
    def start(*arguments, **options):
        store = Store(tmp_path, *arguments, **options)
        cleanup.callback(store.close)
        return store

    return start


@pytest.fixture
def store(start_store):
    return start_store()


@pytest.fixture
def start_replica(store, start_router):
    """Starts a router before these engines, and waits until it shares through `store`."""

    def start(engines, **options):
        router = start_router(worker_urls(*engines), **{"shared_state": store.url, **options})
        router.wait_for_metric(CONNECTED, 1)
        return router

    return start


# Sanitizers make each start slow, and test_policies.py takes them through every policy anyway.
@pytest.fixture(params=["least_delay", "loadaware", "consistent_hash"] if SANITIZED else POLICIES)
def policy(request):
    """Each policy's name. `start_router` then adds the options that the policy needs."""
    return request.param


@pytest.fixture(params=[worker_urls, static_backends])
def naming(request):
    """Each way of naming engines on the command line."""
    return request.param


@pytest.fixture(params=["whole", "prefill", "decode"])
def fleet(request, start_engine):
    """Names engines as a plain fleet, or as one side of a split fleet whose other side is sound."""
    if request.param == "whole":
        return worker_urls
    other = ["--decode" if request.param == "prefill" else "--prefill", start_engine().url]
    return lambda *engines: [
        *("--vllm-pd-disaggregation", *other),
        *(word for engine in engines for word in (f"--{request.param}", engine.url)),
    ]


@pytest.fixture
def start_publisher(cleanup):
    def start(**options):
        publisher = Publisher(**options)
        cleanup.callback(publisher.close)
        return publisher

    return start
