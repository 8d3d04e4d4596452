"""The arguments of production-stack's own deployments, and reloads to and from Kubernetes."""

import re

import pytest

from harness import CHAT, chat, hold, run_kvroute
from harness.kubernetes import NAMESPACE, ApiServer, kubeconfig, pod
from harness.management import worker_path
from harness.settings import SettingsFile, static_settings

ALWAYS = ["--host", "0.0.0.0", "--port", "8000", "--service-discovery", "k8s"]
STATISTICS = ["--engine-stats-interval", "15", "--request-stats-window", "60"]

CHART = [
    *(*ALWAYS, "--k8s-namespace", NAMESPACE, "--k8s-service-discovery-type", "pod-ip"),
    *("--k8s-label-selector", "environment=test,release=test", "--routing-logic", "kvaware"),
    *("--prefix-min-match-length", "128", "--session-key", "x-user-id", "--root-path", "/llm"),
    *(*STATISTICS, "--lmcache-controller-port", "9000"),
    *("--lmcache-controller-reply-port", "9001", "--lmcache-controller-heartbeat-port", "9002"),
    *("--otel-endpoint", "127.0.0.1:1", "--otel-service-name", "vllm-router", "--otel-secure"),
]
OPERATOR = [
    *(*ALWAYS, "--k8s-namespace", NAMESPACE, "--k8s-label-selector", ""),
    *("--routing-logic", "roundrobin", *STATISTICS),
]


@pytest.fixture
def api(cleanup, monkeypatch, tmp_path):
    server = ApiServer()
    cleanup.callback(server.close)
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig(tmp_path / "kubeconfig", server.url)))
    return server


@pytest.mark.parametrize("arguments", [CHART, OPERATOR], ids=["chart", "operator"])
def test_upstreams_deployments_find_their_engines(api, engine, monkeypatch, arguments):
    monkeypatch.setenv("PYTHONHASHSEED", "123")
    api.put(pod("a", engine, {"environment": "test", "release": "test"}))
    result = run_kvroute("check", *arguments, "--k8s-port", engine.port)
    assert result.returncode == 0, result.stderr
    assert "1 of 1 engines answer" in result.stdout


def test_the_other_routers_flags_for_pods_are_not_ignored_in_silence(api):
    flags = ["--selector", "app=vllm", "--k8s-namespace", NAMESPACE]
    for discovery, unread in [("k8s", "--selector"), (None, "--k8s-namespace")]:
        result = run_kvroute("check", *flags, "--service-discovery", *filter(None, [discovery]))
        assert re.findall(r"(\S+) has no effect", result.stderr) == [unread]


def test_a_discovered_engine_cannot_be_removed(api, engine, start_router):
    api.put(pod("a", engine))
    router = start_router(
        ["--service-discovery", "k8s"], k8s_namespace=NAMESPACE, k8s_port=engine.port
    )
    router.wait_for_engines(engine)
    assert router.post(f"/remove_worker?url={engine.url}", b"").status == 409
    refusal = router.request("DELETE", worker_path(engine.url))
    assert (refusal.status, refusal.json()["code"]) == (409, "REMOVE_WORKER_FAILED")
    assert router.served_by(CHAT, chat("hello")) == engine.url


def test_check_leaves_a_stale_sleeping_label_alone(api, engine):
    api.put(pod("a", engine, {"sleeping": "true"}))
    engine.routes["/metrics"] = hold  # So that the check outlasts a router's patience with a label.
    times = ["--engine-stats-interval", "10ms", "--health-check-timeout-secs", 1.6]
    result = run_kvroute("check", *OPERATOR, "--k8s-port", engine.port, *times)
    assert "1 of 1 engines answer" in result.stdout
    assert not api.requests["patch"]


def test_discovery_can_be_switched_back_and_forth(api, start_pods, start_router, tmp_path):
    named, both, found = start_pods(3)
    api.put(pod("both", both), pod("found", found))
    file = SettingsFile(tmp_path / "router.yaml")
    static = static_settings(named, both, k8s_namespace=NAMESPACE, k8s_port=found.port)
    router = start_router(file.write(static))

    refusal = file.reload(router, static | {"service_discovery": "k8s", "kube_context": "absent"})
    assert "absent" in refusal
    assert router.healthy_engines() == {named.url, both.url}

    assert not file.reload(router, static | {"service_discovery": "k8s"})
    assert router.post(CHAT, chat("hello")).status == 200
    router.wait_for_engines(both, found)

    assert not file.reload(router, static)
    router.wait_for_engines(named, both)
    assert router.output.count(f"engine {both.url} is healthy") == 1
