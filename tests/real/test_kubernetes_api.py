"""Discovery against the real API server, with no rights but those that the manual gives."""

from base64 import b64encode

import pytest
from cluster import documented_role

from harness import CHAT, DONE, chat, hold, reply_with, token, wait_until
from harness.kubernetes import endpoints, pod, pod_status, router_flags, service, stack_flags

ERRORS = "kvroute_discovery_errors_total"
RESTARTS = "kvroute_engine_restarts_total"
PODS = documented_role("kvroute-pods")


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()


@pytest.fixture
def discover(cluster, namespace, start_router, tmp_path, monkeypatch):
    """Starts a router as if in a pod of the namespace."""

    def start(port, selector="app in (vllm,sglang)", account_token=None, **options):
        account_token = account_token or cluster.token(namespace)
        for name, value in cluster.mount_account(tmp_path, namespace, account_token).items():
            monkeypatch.setenv(name, value)
        flags = stack_flags(port, selector=selector, namespace=namespace)
        return start_router(flags, kube_account_dir=tmp_path, **options)

    return start


def test_a_pods_whole_life(cluster, namespace, discover, start_pods):
    cluster.grant(PODS, namespace)
    [engine] = start_pods(1)
    router = discover(engine.port, health_check_interval_secs=600, k8s_watcher_timeout_seconds=1)

    # Only a pod that is on a node lingers after its deletion.
    scheduled = pod("vllm-0", engine, namespace=namespace)
    scheduled["spec"]["nodeName"] = "node"
    path = cluster.create(scheduled)
    router.wait_for_engines(engine)
    assert router.get("/engines").json()[0]["engine_id"] == "1e834a65-7d39-5ae5-954b-81f3e40b7b9e"

    engine.models.append("lora")
    cluster.patch(path, {"metadata": {"annotations": {"lora-modified": "1"}}})
    wait_until(lambda: router.post(CHAT, chat("hi", model="lora")).status == 200, "the adapter")

    cluster.patch(f"{path}/status", {"status": pod_status(engine.host, restarts=1)})
    router.wait_for_metric(RESTARTS, 1)
    for ready in False, True:
        status = pod_status(engine.host, restarts=1, ready=ready)
        cluster.patch(f"{path}/status", {"status": status})
        router.wait_for_engines(*[engine] * ready)
    for app in None, "sglang":
        cluster.patch(path, {"metadata": {"labels": {"app": app}}})
        router.wait_for_engines(*[engine] * bool(app))

    engine.script = hold
    engine.exchanges.clear()
    client = router.begin(CHAT, chat("hi", stream=True))
    exchange = engine.next_exchange()
    cluster.call("DELETE", path)
    router.wait_for_engines()
    assert cluster.call("GET", path)["metadata"]["deletionTimestamp"]
    exchange.start_stream()
    exchange.finish(token("bye"), DONE)
    assert client.read_response().body == token("bye") + DONE

    # The server ends each watch on time, and that is no error.
    def age():
        return router.metrics().value("kvroute_discovery_sync_age_seconds")

    before = wait_until(lambda: age() > 0.5 and age(), "a quiet spell")
    wait_until(lambda: age() < before, "the watch to be renewed")
    assert router.metrics().total(ERRORS) == 0


def test_the_last_page_of_a_long_list_counts(cluster, namespace, discover, start_pods):
    cluster.grant(PODS, namespace)
    first, last = start_pods(2)
    for number in range(300):
        pending = pod(f"pending-{number}", first, namespace=namespace)
        del pending["status"]
        cluster.create(pending)
    cluster.create(pod("a", first, namespace=namespace))
    cluster.create(pod("z", last, namespace=namespace))
    assert discover(first.port).healthy_engines() == {first.url, last.url}


def test_the_server_restarts_and_the_token_rotates(
    cluster, namespace, discover, start_pods, tmp_path
):
    cluster.grant(PODS, namespace)
    old, new = start_pods(2)
    path = cluster.create(pod("old", old, namespace=namespace))
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    cluster.call("POST", secrets, {"metadata": {"name": "lease"}})
    bound = {"apiVersion": "v1", "kind": "Secret", "name": "lease"}
    router = discover(old.port, account_token=cluster.token(namespace, boundObjectRef=bound))
    cluster.call("DELETE", f"{secrets}/lease")  # This revokes the token.

    cluster.stop()
    assert router.served_by(CHAT, chat("hi")) == old.url
    cluster.start()
    router.wait_for_output("status 401", timeout=60)
    cluster.call("DELETE", path)
    cluster.create(pod("new", new, namespace=namespace))
    assert router.served_by(CHAT, chat("hi")) == old.url

    (tmp_path / "token").write_text(cluster.token(namespace))
    router.wait_until(lambda: router.healthy_engines() == {new.url}, "a new list", timeout=60)


def test_services(cluster, namespace, discover, engine):
    cluster.grant(documented_role("kvroute-services"), namespace)
    engine.url = f"http://localhost:{engine.port}"
    cluster.create(service("localhost", namespace=namespace))
    router = discover(engine.port, k8s_service_discovery_type="service-name")
    assert router.healthy_engines() == set()

    path = cluster.create(endpoints("localhost", namespace=namespace))
    router.wait_for_engines(engine)
    assert router.served_by(CHAT, chat("hi")) == engine.url
    cluster.patch(path, {"subsets": endpoints("localhost", ready=False)["subsets"]})
    router.wait_for_engines()
    assert router.metrics().total(ERRORS) == 0


@pytest.mark.parametrize("may_patch", [True, False])
def test_sleep_is_labelled_where_rbac_allows(cluster, namespace, discover, start_pods, may_patch):
    cluster.grant(PODS.replace("watch]", "watch, patch]") if may_patch else PODS, namespace)
    [engine] = start_pods(1)
    path = cluster.create(pod("vllm", engine, namespace=namespace))
    router = discover(engine.port)
    query = f"?id={router.get('/engines').json()[0]['engine_id']}"

    def labels():
        return cluster.call("GET", path)["metadata"]["labels"]

    engine.routes["/is_sleeping"] = reply_with({"is_sleeping": True})
    assert router.post("/sleep" + query, b"").status == 200
    if may_patch:
        wait_until(lambda: labels() == {"app": "vllm", "sleeping": "true"}, "the label")
    else:
        router.wait_for_output("may not patch pods")
    assert router.post(CHAT, chat("hi")).status == 503

    engine.routes["/is_sleeping"] = reply_with({"is_sleeping": False})
    assert router.post("/wake_up" + query, b"").status == 200
    wait_until(lambda: labels() == {"app": "vllm"}, "the label to go")
    assert router.served_by(CHAT, chat("hi")) == engine.url


def test_roles_across_namespaces_with_a_client_certificate(
    cluster, start_pods, start_router, tmp_path
):
    cluster.grant(PODS, None, {"kind": "User", "name": "certified"})
    pair = cluster.authority.issue("certified")
    inline = [b64encode(path.read_bytes()).decode() for path in pair]
    user = dict(zip(["client-certificate-data", "client-key-data"], inline, strict=True))

    prefill, decode = start_pods(2)
    for engine, role in (prefill, "prefill"), (decode, "decode"):
        labels, noted = {"fleet": "split", "role": role}, {"sglang.ai/bootstrap-port": "8998"}
        namespace = cluster.new_namespace()
        cluster.create(pod("vllm", engine, labels, namespace=namespace, annotations=noted))

    selectors = [
        *("--prefill-selector", "fleet=split", "role=prefill"),
        *("--decode-selector", "fleet=split", "role=decode"),
    ]
    path = cluster.write_kubeconfig(tmp_path / "config", user)
    router = start_router(
        router_flags(decode.port, *selectors), kubeconfig=path, pd_disaggregation=True
    )
    assert router.served_by(CHAT, chat("hi")) == decode.url
    assert prefill.next_exchange().json()["bootstrap_port"] == 8998


def test_the_servers_own_words_explain_a_refusal(cluster, namespace, discover, start_pods):
    [engine] = start_pods(1)
    cluster.create(pod("vllm", engine, namespace=namespace))
    router = discover(engine.port)
    router.wait_for_output('status 403: .*cannot list resource "pods"')
    cluster.grant(PODS, namespace)
    router.wait_for_engines(engine)

    discover(engine.port, selector="app in vllm").wait_for_output("status 400: unable to parse")
