"""Flags, exit statuses and the log."""

import json
import re
from contextlib import suppress

import pytest

from harness import CHAT, POLICIES, chat, reserve_port, run_kvroute, worker_urls

LOOPBACK = ["--host", "127.0.0.1", "--port", "0"]


def test_version():
    result = run_kvroute("--version")
    assert result.returncode == 0
    assert re.fullmatch(r"kvroute \d+\.\d+\.\d+\n", result.stdout)


@pytest.mark.parametrize(
    "flags",
    [
        "--no-such-flag",
        "--policy",
        "--threads many",
        "--threads -1",
        "--prometheus-port 65536",
        "--log-level loud",
        "--log-format xml",
        "--max-payload-size 12Q",
        "--max-payload-size 99999999999999999999G",
        "--request-timeout-secs soon",
        "--request-timeout-secs nan",
        "--health-check-interval-secs -1",
    ],
)
def test_an_unknown_flag_or_a_bad_value_exits_2_and_names_the_flag(engine, flags):
    result = run_kvroute(*worker_urls(engine), *LOOPBACK, *flags.split())
    assert result.returncode == 2
    assert flags.split()[0] in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("chek", "unknown subcommand 'chek'; the subcommands are check, demo"),
        ("router.yaml", "takes only flags, such as --worker-urls or --config"),
        ("check --port 1 -p 2", "'-p'; a flag begins with --"),
        ("check --static-models a b", "'b' after --static-models, which takes one list"),
        ("check --explain-misses true", "'true' after --explain-misses, which takes no value"),
        ("check --port 1 2", "'2' after --port, which takes one value"),
        ("check --client-api-keys a, s3cret", "argument after --client-api-keys"),
    ],
)
def test_a_stray_word_exits_2_and_is_explained(words, cause):
    result = run_kvroute(*words.split())
    assert result.returncode == 2
    assert cause in result.stderr and "s3cret" not in result.stderr


@pytest.mark.parametrize("flag", ["--policy", "--routing-logic"])
def test_an_unknown_policy_exits_2_and_the_known_ones_are_listed(engine, flag):
    result = run_kvroute(*worker_urls(engine), *LOOPBACK, flag, "fastest")
    assert result.returncode == 2
    assert all(name in result.stderr for name in ["fastest", *POLICIES])


@pytest.mark.parametrize("url", ["ftp://127.0.0.1:{port}", "http://127.0.0.1:99999", "http://[::1"])
def test_a_bad_engine_url_exits_2_and_is_quoted(engine, url):
    url = url.format(port=engine.port)
    result = run_kvroute(*LOOPBACK, "--worker-urls", url)
    assert result.returncode == 2
    assert url in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--service-discovery static --static-models m", "--static-backends"),
        ("--service-discovery static --static-backends {a},{b} --static-models m", "static-models"),
        ("--worker-urls {a} --static-backends {b} --static-models m", "--worker-urls"),
    ],
)
def test_inconsistent_settings_exit_1_and_name_the_cause(start_engines, flags, cause):
    a, b = start_engines(2)
    result = run_kvroute(*LOOPBACK, *flags.format(a=a.url, b=b.url).split())
    assert result.returncode == 1
    assert cause in result.stderr


def test_urls_that_were_quoted_together_are_recognised(engine):
    result = run_kvroute("check", "--worker-urls", f"{engine.url} {engine.url}")
    assert result.returncode == 2
    assert "several URLs in one argument" in result.stderr


def test_a_port_in_use_exits_1_and_names_the_port(engine):
    result = run_kvroute(*worker_urls(engine), "--host", "127.0.0.1", "--port", engine.port)
    assert result.returncode == 1
    assert re.search(rf"{engine.port}.*in use", result.stderr)


@pytest.mark.parametrize(
    ("flags", "decision"),
    [
        ("", "least_delay/primary/load_aware"),
        ("--policy least_delay", "least_delay/primary/load_aware"),
        ("--routing-logic least_delay", "least_delay/primary/load_aware"),
        ("--policy round_robin", "roundrobin/primary/round_robin"),
        ("--policy=roundrobin", "roundrobin/primary/round_robin"),
        ("--routing-logic roundrobin", "roundrobin/primary/round_robin"),
    ],
)
def test_every_spelling_of_a_policy_selects_it(engine, start_router, naming, flags, decision):
    router = start_router(naming(engine) + flags.split())
    assert router.served_by(CHAT, chat("hello")) == engine.url
    assert router.metrics().decisions() == {decision: 1}


def test_the_engines_are_probed_before_the_port_opens(engine, router):
    assert all(engine.probes[path] for path in ("/health", "/v1/models", "/metrics"))


def test_a_json_log_has_one_object_on_each_line(engine, start_router):
    router = start_router(worker_urls(engine), log_format="json", log_level="debug")
    router.served_by(CHAT, chat("hello"))
    router.post(CHAT, chat("hello", model='quote " and \n break'))
    router.stop()
    records = [json.loads(line) for line in router.output.splitlines()]
    assert all(record.keys() >= {"timestamp", "level", "message"} for record in records)
    (ready,) = (r for r in records if r["message"] == f"listening on {router.url}")
    assert ready["level"].lower() == "info"


def test_a_router_at_log_level_error_serves_its_given_port_in_silence(engine, start_router):
    def accepting():
        with suppress(ConnectionRefusedError):
            return router.connect()

    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        router = start_router(worker_urls(engine), port=port, log_level="error", wait=False)
        assert router.wait_until(accepting, "it listens").post(CHAT, chat("hello")).status == 200
    router.stop()
    assert router.output == ""


def test_prompts_and_credentials_stay_out_of_the_log(engine, start_router):
    router = start_router(worker_urls(engine), log_level="debug", api_key="secret-engine-key")
    credentials = {"Authorization": "Bearer secret-client-key"}
    assert router.post(CHAT, chat("secret prompt"), credentials).status == 200
    assert router.post(CHAT, '{"prompt": "secret prompt"', credentials).status == 400
    engine.stop()
    assert router.post(CHAT, chat("secret prompt"), credentials).status == 502
    router.stop()
    assert "secret" not in router.output


def test_sigterm_exits_0_although_a_client_is_connected(router):
    client = router.connect()
    assert client.post(CHAT, chat("hello")).status == 200
    assert router.terminate() == 0
