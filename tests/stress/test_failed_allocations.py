"""A failed allocation may cost a request, but never the process or the truth of a reply."""

import ctypes
import mmap
from pathlib import Path

import pytest

from harness import SANITIZED, worker_urls
from harness.process import build_shim

from . import LONG, SEED
from .answers import Fate
from .processes import wait_until_drained
from .traffic import Traffic

pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer brings its own malloc")

REQUESTS_A_SHARE = 2_000 if LONG else 400
ONE_IN = [100, 20, 4, 1]

# Probes and scrapes are frequent, so that the control thread meets failures too.
OPTIONS = {
    "threads": 2,
    "health_check_interval_secs": 0.02,
    "engine_stats_interval": 0.02,
    "cb_timeout_duration_secs": 0.1,
    "retry_initial_backoff_ms": 1,
    "retry_budget": 2,
    "slow_start": 0,
}


class Control(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("one_in", "state", "failures")]


def serves_flawlessly(router, streamed):
    with Traffic(router, clients=16, streamed=streamed) as traffic:
        traffic.wait_for_more(200)
    traffic.assert_only(Fate.WHOLE, Fate.REFUSED)
    return traffic.fates[Fate.REFUSED] == 0


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    source = Path(__file__).with_name("failing_malloc.c")
    return build_shim(source, tmp_path_factory.mktemp("shim"))


@pytest.fixture
def survive(shim, start_router, tmp_path, figure):
    """Fails ever more allocations under traffic, then none. Returns the metrics from between."""
    path = tmp_path / "control"
    path.write_bytes(Control(state=SEED))
    with path.open("r+b") as file:
        control = Control.from_buffer(mmap.mmap(file.fileno(), 0))

    def run(arguments, streamed=0.5, shares=ONE_IN, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(shim))
            patch.setenv("FAILING_MALLOC_FILE", str(path))
            router = start_router(arguments, **OPTIONS | options)

        control.one_in = shares[0]
        with Traffic(router, clients=16, streamed=streamed, leaving=0.02) as traffic:
            for one_in in shares:
                control.one_in = one_in
                traffic.wait_for_more(REQUESTS_A_SHARE)
            control.one_in = 0
        figure(f"{control.failures:,} allocations failed; {traffic}")
        traffic.assert_only(*set(Fate) - {Fate.WRONG})
        assert control.failures > 0 and traffic.fates[Fate.WHOLE] and traffic.fates[Fate.REFUSED]
        metrics = wait_until_drained(router)

        # What probes learnt meanwhile may be incomplete until they have run again.
        router.wait_until(lambda: serves_flawlessly(router, streamed), "200 answers in a row")
        wait_until_drained(router)
        return metrics

    return run


def test_plain(spawn_engine, survive):
    survive(worker_urls(spawn_engine()), streamed=0)


def test_first_requests(spawn_engine, survive):
    """What a thread allocates only once, such as its series, fails too."""
    survive(worker_urls(spawn_engine()), shares=[4, 20], threads=16)


def test_streamed(spawn_engine, survive):
    survive(worker_urls(spawn_engine()), streamed=1)


def test_retried(spawn_engine, survive):
    engines = worker_urls(spawn_engine(), spawn_engine("erring"))
    metrics = survive(engines, policy="roundrobin", disable_circuit_breaker=True)
    assert metrics.total("vllm_router_retries_total") > REQUESTS_A_SHARE / 4


def test_queued(spawn_engine, survive):
    metrics = survive(worker_urls(spawn_engine()), max_engine_requests=2, max_concurrent_requests=6)
    assert metrics.total("kvroute_queue_seconds_count") > REQUESTS_A_SHARE / 4


def test_prefill_and_decode(spawn_engine, survive):
    prefill, decode = spawn_engine("prefill"), spawn_engine("decode")
    survive(["--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url])
