"""Reaching the shared store, and doing without it."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from harness import CHAT, chat, prose, run_kvroute, wait_until, worker_urls
from harness.store import CONNECTED, FAILURES, PEERS, wait_for_records
from harness.tls import Authority

HIT = "least_delay/primary/cache_hit"
PASSWORD = "s3cret/p@ss:word"


class Traffic:
    """Keeps requests going to each router, and fails the test if one of them fails."""

    def __init__(self, routers):
        self._answered = dict.fromkeys(routers, 0)
        self._done = threading.Event()
        self._pool = ThreadPoolExecutor(len(routers))
        self._runs = [self._pool.submit(self._run, router) for router in routers]

    def _run(self, router):
        for number in count():
            router.served_by(CHAT, chat(prose((router.port, number), 2000)))
            self._answered[router] += 1
            if self._done.wait(0.002):
                return

    def wait_for_answers(self, more=20):
        goals = {router: answered + more for router, answered in self._answered.items()}
        wait_until(
            lambda: (
                any(run.done() and run.result() for run in self._runs)
                or all(self._answered[router] >= goal for router, goal in goals.items())
            ),
            f"{more} more answers from each router",
        )

    def __enter__(self):
        self.wait_for_answers()
        return self

    def __exit__(self, *_):
        self._done.set()
        for run in self._runs:
            run.result()
        self._pool.shutdown()


def assert_sharing(teller, hearer, seed):
    """A prompt that `teller` places comes to be a hit at `hearer`."""

    def is_shared():
        # Each try needs a prompt of its own, since `hearer` remembers what it was itself asked.
        body = chat(prose((seed, next(tries)), 2000))
        heard = hearer.metrics().total("kvroute_shared_state_delay_seconds_count")
        teller.served_by(CHAT, body)
        hearer.wait_until(
            lambda: hearer.metrics().total("kvroute_shared_state_delay_seconds_count") > heard,
            "a placement",
        )
        hits = hearer.metrics().decisions()[HIT]
        hearer.served_by(CHAT, body)
        return hearer.metrics().decisions()[HIT] > hits

    tries = count()
    wait_until(is_shared, "a placement to be shared")


def test_no_request_fails_when_the_store_is_killed_and_comes_back_empty(
    start_engines, start_replica, store
):
    engines = start_engines(2)
    routers = [start_replica(engines) for _ in range(2)]
    seed = store.ask("GET", "kvroute:seed")
    with Traffic(routers) as traffic:
        store.kill()
        for router in routers:
            router.wait_for_metric(CONNECTED, 0)
        traffic.wait_for_answers()
        store.start()
        for router in routers:
            router.wait_for_metric(CONNECTED, 1)
            router.wait_for_metric(PEERS, 1)
        traffic.wait_for_answers()

    assert store.ask("GET", "kvroute:seed") == seed
    assert_sharing(*routers, "after")
    assert "going on alone" in routers[0].output


def test_no_request_waits_for_a_store_that_has_stopped(start_engines, start_replica, store):
    engines = start_engines(2)
    # One would wait for the store far longer than a client's patience, and one gives up.
    patient = start_replica(engines, shared_state_timeout=600)
    hasty = start_replica(engines, shared_state_timeout=0.4)
    with Traffic([patient, hasty]) as traffic:
        store.process.send_signal(signal.SIGSTOP)
        traffic.wait_for_answers()
        hasty.wait_for_metric(CONNECTED, 0)
        traffic.wait_for_answers()
        assert hasty.metrics().total(FAILURES, cause="timeout") > 0
        store.process.send_signal(signal.SIGCONT)
        hasty.wait_for_metric(CONNECTED, 1)
    assert_sharing(patient, hasty, "after")


def test_what_was_placed_alone_is_told_on_rejoining(engine, start_replica, store):
    first, second = start_replica([engine]), start_replica([engine])
    store.kill()
    first.wait_for_metric(CONNECTED, 0)
    first.served_by(CHAT, chat(prose("alone", 2000)))
    store.start()
    wait_for_records(second, "placement", 1)
    second.served_by(CHAT, chat(prose("alone", 2000)))
    assert second.metrics().decisions() == {HIT: 1}


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_replicas_that_start_without_the_store_agree_later(engine, start_router, store, fault):
    store.process.send_signal(fault)
    options = {"shared_state": store.url, "shared_state_timeout": 0.4}
    routers = [start_router(worker_urls(engine), **options) for _ in range(2)]
    for router in routers:
        router.served_by(CHAT, chat("hello"))
        assert router.metrics().value(CONNECTED) == 0

    store.kill()
    store.start()
    for router in routers:
        router.wait_for_metric(CONNECTED, 1)
    assert_sharing(*routers, "later")


def test_a_newcomer_that_is_first_to_an_empty_store_yields_its_seed(engine, start_replica, store):
    veteran = start_replica([engine])
    seed = store.ask("GET", "kvroute:seed")
    veteran.served_by(CHAT, chat(prose("before", 2000)))

    veteran.send_signal(signal.SIGSTOP)
    try:
        store.ask("FLUSHALL")
        newcomer = start_replica([engine])
    finally:
        veteran.send_signal(signal.SIGCONT)
    newcomer.wait_for_output("adopted the hash seed")

    assert store.ask("GET", "kvroute:seed") == seed
    veteran.served_by(CHAT, chat(prose("before", 2000)))
    assert veteran.metrics().decisions()[HIT] == 1
    assert_sharing(veteran, newcomer, "after")


def test_credentials_are_taken_in_every_way_and_never_logged(
    engine, start_router, start_store, monkeypatch
):
    commands = ["+get", "+set", "+expire", "+xadd", "+xread", "+xtrim", "+select"]
    store = start_store(
        *("--requirepass", PASSWORD), *("--user", "router", "on", ">0wn", "~kvroute:*", *commands)
    )
    place = f"127.0.0.1:{store.port}"

    def start(connected, **options):
        router = start_router(worker_urls(engine), log_level="debug", **options)
        router.wait_for_metric(CONNECTED, connected)
        router.served_by(CHAT, chat("hello"))
        assert "s3cret" not in router.output and "0wn" not in router.output
        return router

    start(1, shared_state=f"redis://:{PASSWORD}@{place}")
    start(1, shared_state=f"redis://s3cret%2Fp%40ss%3Aword@{place}/")
    start(1, shared_state=f"valkey://router:0wn@{place}/1")
    start(0, shared_state=f"redis://:s3cret@{place}").wait_for_output("WRONGPASS")
    start(0, shared_state=store.url).wait_for_output("NOAUTH")
    monkeypatch.setenv("KVROUTE_SHARED_STATE", f"redis://router@{place}")
    monkeypatch.setenv("KVROUTE_SHARED_STATE_PASSWORD", "0wn\n")
    start(1)


def test_a_password_that_the_server_quotes_back_is_not_logged(engine, start_router, start_store):
    store = start_store("--rename-command", "AUTH", "")
    router = start_router(
        worker_urls(engine), shared_state=store.url, shared_state_password=PASSWORD
    )
    router.wait_for_output("unknown command")
    assert "s3cret" not in router.output


def test_tls_is_verified_against_the_stores_own_authority(
    engine, start_router, start_store, tmp_path
):
    authority = Authority(tmp_path, "authority")
    store = start_store(tls=authority.issue("store"))
    options = {"shared_state": store.url, "shared_state_tls_ca": authority.certificate}
    routers = [start_router(worker_urls(engine), **options) for _ in range(2)]
    for router in routers:
        router.wait_for_metric(CONNECTED, 1)
    assert_sharing(*routers, "secured")

    distrustful = start_router(
        worker_urls(engine), shared_state=store.url, engine_tls_ca=authority.certificate
    )
    distrustful.wait_for_output("going on alone.*--shared-state-tls-ca")


def test_a_server_of_another_kind_is_named_as_such(engine, start_router):
    other = start_router(worker_urls(engine))
    router = start_router(worker_urls(engine), shared_state=f"redis://127.0.0.1:{other.port}")
    router.wait_for_output("does not answer as Valkey or Redis would")
    router.served_by(CHAT, chat("hello"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["127.0.0.1:6379"], "must start with redis://"),
        (["redis://:s3cret"], "needs one host"),
        (["redis://:s3cret@127.0.0.1:0"], "needs one host"),
        (["redis://127.0.0.1:1,127.0.0.1:2"], "needs one host"),
        (["redis://:s3cret@127.0.0.1:1/first"], "database's number"),
        (["redis://127.0.0.1:1?password=s3cret"], "takes no query"),
        (["redis://user:@127.0.0.1:1"], "no password"),
        (["redis://127.0.0.1:1", "--shared-state-tls-ca", "ca.pem"], "needs a rediss://"),
        (["rediss://127.0.0.1:1", "--shared-state-tls-ca", "absent.pem"], "absent.pem"),
    ],
)
def test_a_bad_setting_is_refused_without_quoting_it(engine, arguments, complaint):
    result = run_kvroute(*worker_urls(engine), "--port", 0, "--shared-state", *arguments)
    assert result.returncode != 0
    assert complaint in result.stderr
    assert "s3cret" not in result.stderr
