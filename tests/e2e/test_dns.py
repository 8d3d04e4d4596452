"""A DNS name with an address for each engine."""

import os

import pytest

from harness import CHAT, chat, run_kvroute, wait_until
from harness.process import build_shim
from harness.router import REPOSITORY

ERRORS = "kvroute_discovery_errors_total"


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    source = REPOSITORY / "tests" / "harness" / "scripted_dns.c"
    return build_shim(source, tmp_path_factory.mktemp("shim"))


@pytest.fixture
def publish(shim, tmp_path, monkeypatch):
    """Sets what a name resolves to, for the routers that start afterwards."""
    monkeypatch.setenv("LD_PRELOAD", str(shim))
    monkeypatch.setenv("SCRIPTED_DNS", str(tmp_path))
    asan = os.environ.get("ASAN_OPTIONS", "")
    monkeypatch.setenv("ASAN_OPTIONS", f"{asan}:verify_asan_link_order=0")

    def write(name, *words):
        (tmp_path / "next").write_text(" ".join(words))
        (tmp_path / "next").rename(tmp_path / name)

    return write


def test_engines_follow_the_names_addresses(publish, start_pods, start_router, tmp_path):
    *first, late = start_pods(11)
    publish("vllm.test", *(engine.host for engine in first), "::1")
    url = f"http://vllm.test:{late.port}"
    router = start_router(["--dns-urls", url], dns_interval=1, policy="roundrobin")
    assert {router.served_by(CHAT, chat("hi")) for _ in first} == {e.url for e in first}
    assert "::1" not in router.metrics().text

    publish("vllm.test", late.host, first[0].host)
    router.wait_for_engines(late, first[0])

    publish("vllm.test", "fail")
    wait_until(lambda: router.metrics().total(ERRORS, source="dns"), "a failed lookup")
    assert router.healthy_engines() == {late.url, first[0].url}
    assert router.metrics().value("kvroute_discovery_sync_age_seconds", source="dns") > 0.5

    (tmp_path / "vllm.test").unlink()
    router.wait_for_engines()


def test_each_side_of_a_split_fleet_has_a_name(publish, start_engine, start_router):
    prefill, decode = start_engine(), start_engine(host="::1")
    publish("prefill.test", prefill.host)
    publish("decode.test", decode.host)
    router = start_router(
        ["--vllm-pd-disaggregation"],
        dns_prefill_urls=f"http://prefill.test:{prefill.port}",
        dns_decode_urls=f"http://decode.test:{decode.port}/v1",
    )
    assert router.served_by(CHAT, chat("hi")) == decode.url
    assert len(prefill.exchanges) == 1


def test_a_lookup_that_hangs_holds_up_nothing(publish, start_pods, start_router, tmp_path):
    a, b = start_pods(2)
    publish("slow.test", a.host)
    publish("quick.test")
    urls = [f"http://{name}.test:{a.port}" for name in ("slow", "quick")]
    router = start_router(["--dns-urls", *urls], dns_interval=1)

    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "pipe").rename(tmp_path / "slow.test")
    with (tmp_path / "slow.test").open("w"):  # Returns once the lookup has begun to read.
        publish("quick.test", b.host)
        router.wait_for_engines(a, b)
        router.stop()


def test_check_fails_if_any_lookup_does(publish, engine):
    publish("good.test", engine.host)
    publish("bad.test", "fail")
    urls = [f"http://{name}.test:{engine.port}" for name in ("bad", "good")]
    result = run_kvroute("check", "--dns-urls", *urls)
    assert result.returncode == 3
    assert "Discovery by dns failed" in result.stdout
    assert "1 of 1 engines answer" in result.stdout


def test_a_split_fleet_needs_roles():
    result = run_kvroute("--pd-disaggregation", "--dns-urls", "http://127.0.0.1:1")
    assert result.returncode == 1
    assert "--dns-prefill-urls" in result.stderr
