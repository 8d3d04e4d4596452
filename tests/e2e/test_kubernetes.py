"""Finding engines in Kubernetes, against an API server that misbehaves on request."""

import re
import time
import uuid
from email.utils import formatdate

import pytest

from harness import (
    CHAT,
    DONE,
    MODEL,
    assert_error,
    chat,
    hold,
    open_stream,
    prose,
    reply_with,
    run_kvroute,
    token,
    wait_until,
)
from harness.kubernetes import (
    ApiServer,
    endpoints,
    kubeconfig,
    pod,
    refuse,
    router_flags,
    service,
    stack_flags,
    status,
    stream,
)
from harness.kv_events import Publisher, stored, tokens
from harness.router import REPOSITORY
from harness.settings import SettingsFile
from harness.store import CONNECTED, RECORDS

AGE = "kvroute_discovery_sync_age_seconds"
ERRORS = "kvroute_discovery_errors_total"
RESTARTS = "kvroute_engine_restarts_total"
SPLIT = ("--prefill-selector", "app=vllm", "role=p", "--decode-selector", "app=vllm", "role=d")


@pytest.fixture
def api(cleanup):
    server = ApiServer()
    cleanup.callback(server.close)
    return server


@pytest.fixture
def discover(api, start_router, tmp_path):
    path = kubeconfig(tmp_path / "kubeconfig", api.url)
    return lambda flags, **options: start_router(flags, kubeconfig=path, **options)


@pytest.fixture(params=[stack_flags, router_flags])
def flags(request):
    """Each upstream's way of asking for pods."""
    return request.param


@pytest.fixture
def pair(api, start_pods):
    """Two engines, whose pods are `a` and `b`."""
    a, b = start_pods(2)
    api.put(pod("a", a), pod("b", b))
    return a, b


def test_the_first_request_finds_every_page_of_pods(api, discover, start_pods, flags):
    *engines, unready, other = start_pods(7)
    api.page_size = 2
    api.put(*(pod(f"vllm-{i}", engine) for i, engine in enumerate(engines)))
    api.put(pod("unready", unready, status={"ready": False}), pod("other", other, {"app": "db"}))
    pending = pod("pending", other) | {"status": {"phase": "Pending"}}
    api.put(pending)

    router = discover(flags(other.port), policy="roundrobin")
    assert {router.served_by(CHAT, chat("hi")) for _ in engines} == {e.url for e in engines}
    assert len(api.requests["list"]) == 4
    assert not unready.probes and not other.probes


def test_the_port_stays_shut_until_the_first_list_has_been_tried(api, discover, pair):
    held = []
    api.faults["list"].append(held.append)
    router = discover(stack_flags(pair[0].port), wait=False)
    wait_until(lambda: held, "a list")
    assert "listening on" not in router.output

    held[0].reply(status(403, 'cannot list resource "pods"'), 403)
    router.wait_until_listening()
    router.wait_for_output('cannot follow pods at .*: status 403: cannot list resource "pods"')
    router.wait_for_engines(*pair)
    assert router.metrics().total(ERRORS, source="pods", cause="forbidden") == 1


def test_namespaces_are_one_for_the_stack_and_all_for_the_router(api, discover, start_pods):
    here, there = start_pods(2)
    api.put(pod("vllm", here), pod("vllm", there, namespace="elsewhere"))
    assert discover(stack_flags(here.port)).healthy_engines() == {here.url}
    assert discover(router_flags(here.port)).healthy_engines() == {here.url, there.url}
    narrowed = discover(router_flags(here.port), service_discovery_namespace="elsewhere")
    assert narrowed.healthy_engines() == {there.url}


def test_a_dropped_watch_resumes_and_misses_nothing(api, discover, pair):
    a, b = pair
    router = discover(stack_flags(a.port))
    api.wait_for("watch", 1)
    api.freeze_watches()
    api.delete(pod("a", a))
    api.drop_watches()

    router.wait_for_engines(b)
    assert {router.served_by(CHAT, chat(f"hi {i}")) for i in range(4)} == {b.url}
    assert len(api.requests["list"]) == 1
    assert router.metrics().total(ERRORS, cause="connection_lost") == 1


def test_a_watch_resumes_from_its_last_bookmark(api, discover, pair):
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "77"}}}
    api.faults["watch"] += [stream(bookmark), refuse(429), hold]
    discover(stack_flags(pair[0].port))
    api.wait_for("watch", 3)
    assert [watch["resourceVersion"] for watch in api.requests["watch"]] == ["2", "77", "77"]
    assert len(api.requests["list"]) == 1


@pytest.mark.parametrize(("verb", "as_date"), [("list", False), ("watch", True)])
def test_the_api_server_gets_the_pause_that_it_asks_for(api, discover, pair, verb, as_date):
    times = []

    def throttle(exchange):
        times.append(time.monotonic())
        pause = formatdate(time.time() + 2, usegmt=True) if as_date else 1
        exchange.reply(status(429), 429, {"Retry-After": pause})

    api.faults[verb] += [throttle, lambda _: times.append(time.monotonic())]
    discover(stack_flags(pair[0].port))
    wait_until(lambda: len(times) == 2, "another try")
    assert times[1] - times[0] > 0.9


def test_a_silent_watch_is_given_up_and_its_age_shows(api, discover, pair):
    a, b = pair
    router = discover(stack_flags(a.port), k8s_watcher_timeout_seconds=1)
    api.wait_for("watch", 1)
    api.freeze_watches()
    api.delete(pod("a", a))
    held = []
    api.faults["list"].append(held.append)

    wait_until(lambda: held, "a new list")
    stale_secs = router.metrics().value(AGE, source="pods")
    assert stale_secs > 1.5
    assert router.metrics().total(ERRORS, cause="timeout") == 1
    held[0].drop()
    router.wait_for_engines(b)
    wait_until(lambda: router.metrics().value(AGE, source="pods") < stale_secs, "the age to fall")


def test_a_periodic_list_finds_what_no_watch_told_of(api, discover, pair):
    a, b = pair
    api.faults["watch"] += [stream()] * 100
    router = discover(stack_flags(a.port), kube_list_interval="100ms")
    api.delete(pod("a", a))
    router.wait_for_engines(b)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (refuse(410), "expired"),
        (stream({"type": "ERROR", "object": status(410, "too old")}), "expired"),
        (refuse(504, "Too large resource version"), "status"),
        (stream("<html>"), "malformed_reply"),
    ],
)
def test_a_refused_watch_leads_to_a_list_while_engines_serve(api, discover, pair, fault, cause):
    a, b = pair
    router = discover(stack_flags(a.port), policy="roundrobin")
    api.wait_for("watch", 1)
    held = []
    api.faults["watch"].append(fault)
    api.faults["list"].append(held.append)
    api.drop_watches()

    wait_until(lambda: held, "a new list")
    assert {router.served_by(CHAT, chat("hi")) for _ in pair} == {a.url, b.url}
    api.delete(pod("a", a))
    held[0].drop()
    router.wait_for_engines(b)
    assert router.metrics().total(ERRORS, cause=cause) == 1
    assert router.metrics().total(RESTARTS) == 0


def test_a_list_that_breaks_off_or_is_none_removes_nothing(api, discover, pair):
    router = discover(stack_flags(pair[0].port))
    api.wait_for("watch", 1)
    first_page = {"metadata": {"resourceVersion": "2", "continue": "more"}, "items": []}
    api.faults["list"] += [reply_with(first_page), refuse(410), reply_with({}), hold]
    api.faults["watch"].append(refuse(410))
    api.drop_watches()

    api.wait_for("list", 5)
    assert [query.get("continue") for query in api.requests["list"][1:]] == [
        None,
        "more",
        None,
        None,
    ]
    assert router.healthy_engines() == {engine.url for engine in pair}


@pytest.mark.parametrize(
    "change",
    [
        {"deletionTimestamp": "2026-01-01T00:00:00Z"},
        {"status": {"ready": False}},
        {"status": {"containers_ready": False}},
        {"labels": {}},
    ],
    ids=str,
)
def test_a_pod_that_leaves_finishes_its_stream(api, discover, start_pods, flags, change):
    leaving, staying = start_pods(2)
    api.put(pod("leaving", leaving))
    router = discover(flags(leaving.port), policy="roundrobin")
    exchange, reply, _ = open_stream(router, leaving)

    api.put(pod("leaving", leaving, **change), pod("staying", staying))
    router.wait_for_engines(staying)
    assert {router.served_by(CHAT, chat("hi")) for _ in range(3)} == {staying.url}
    exchange.finish(token("two"), DONE)
    assert [reply.next_event(), reply.next_event()] == [token("two"), DONE]

    api.put(pod("leaving", leaving))
    router.wait_for_engines(leaving, staying)


@pytest.mark.parametrize("change", [{"status": {"restarts": 1}}, {"uid": "another"}], ids=str)
def test_a_new_process_has_no_cache_credit(api, discover, start_pods, change):
    [engine] = start_pods(1)
    api.put(pod("vllm", engine))
    options = {"policy": "prefixaware", "prefix_min_match_length": 256}
    router = discover(stack_flags(engine.port), health_check_interval_secs=99, **options)

    def hits():
        router.served_by(CHAT, chat("the same long prompt " * 50))
        return router.metrics().total("vllm:routing_decisions_total", decision="primary")

    assert [hits(), hits()] == [0, 1]
    api.put(pod("vllm", engine, annotations={"touched": "yes"}))
    wait_until(lambda: len(engine.probes["/v1/models"]) == 2, "the event to be seen")
    assert hits() == 2
    api.put(pod("vllm", engine, **change))
    router.wait_for_metric(RESTARTS, 1)
    assert hits() == 2


def test_an_address_passes_to_a_new_pod_before_the_old_one_is_gone(api, discover, pair):
    a, b = pair
    router = discover(stack_flags(a.port))
    api.put(pod("heir", a))
    api.delete(pod("a", a))
    api.delete(pod("b", b))
    router.wait_for_engines(a)
    assert router.metrics().total(RESTARTS, server=a.url) == 1
    ids = [engine["engine_id"] for engine in router.get("/engines").json()]
    assert ids == [str(uuid.uuid5(uuid.NAMESPACE_DNS, "heir"))]


def test_touching_a_pod_refreshes_its_adapters(api, discover, pair):
    a, _ = pair
    router = discover(stack_flags(a.port), health_check_interval_secs=99)
    assert router.post(CHAT, chat("hi", model="lora")).status == 404
    a.models.append("lora")
    api.put(pod("a", a, annotations={"lora-modified": "1"}))
    wait_until(lambda: router.post(CHAT, chat("hi", model="lora")).status == 200, "the adapter")
    assert router.served_by(CHAT, chat("hi", model="lora")) == a.url


def test_without_a_selector_a_pod_that_lists_no_model_gets_nothing(api, discover, pair):
    engine, database = pair
    database.routes["/v1/models"] = reply_with(status=404)
    router = discover(stack_flags(engine.port, selector=""), policy="roundrobin")
    assert {router.served_by(CHAT, chat("hi")) for _ in range(3)} == {engine.url}


def test_everything_works_over_ipv6(api, discover, start_engine, start_router, cleanup):
    engine = start_engine(host="::1")
    publisher = Publisher(bind="tcp://[::1]:*")
    cleanup.callback(publisher.close)
    api.put(pod("vllm", engine))
    port = publisher.endpoint.rpartition(":")[2]
    router = discover(stack_flags(engine.port), host="::1", kv_event_port=port)

    assert router.served_by(CHAT, chat("hi")) == f"http://[::1]:{engine.port}"
    assert engine.probes["/health"] and engine.probes["/metrics"]
    publisher.wait_for_subscriber()
    publisher.publish(stored(tokens("prompt", 4)))
    router.wait_for_metric("kvroute_feed_blocks", 4, server=engine.url)
    given = start_router(["--worker-urls", engine.url], host="::1")
    assert given.served_by(CHAT, chat("hi")) == engine.url


def test_an_expected_model_with_no_engine_is_demand(api, discover, start_pods, flags):
    [engine] = start_pods(1)
    router = discover(flags(engine.port), expected_models=f"{MODEL},scaled-to-zero")
    refused = router.post(CHAT, chat("hi"))
    assert_error(refused, 503)
    assert refused.headers.get("retry-after")
    assert_error(router.post(CHAT, chat("hi", model="unheard-of")), 404)
    assert router.metrics().total("vllm:num_incoming_requests_total", model=MODEL) == 1

    api.put(pod("vllm", engine))
    router.wait_for_engines(engine)
    assert router.served_by(CHAT, chat("hi")) == engine.url
    assert_error(router.post(CHAT, chat("hi", model="scaled-to-zero")), 503)


@pytest.mark.parametrize(
    "words",
    [
        ["--selector", "a=1", "--selector", "b=2"],
        ["--selector", "a=0", "b=2", "a=1"],
        ["--selector", "a==1, b=2,"],
    ],
    ids=" ".join,
)
def test_every_term_of_a_selector_applies(api, discover, start_pods, words):
    both, one = start_pods(2)
    api.put(pod("both", both, {"a": "1", "b": "2"}), pod("one", one, {"b": "2"}))
    assert discover(router_flags(both.port, *words)).healthy_engines() == {both.url}
    assert sorted(api.requests["list"][0]["labelSelector"].split(",")) == ["a=1", "b=2"]


def test_a_reload_follows_a_new_selector_and_keeps_the_rest(api, discover, start_pods, tmp_path):
    old, kept, new = start_pods(3)
    api.put(pod("old", old, {"a": "1"}), pod("kept", kept, {"a": "1", "b": "2"}))
    api.put(pod("new", new, {"b": "2"}))
    file = SettingsFile(tmp_path / "router.yaml")
    settings = {"watch_pods": True, "service_discovery_port": old.port}
    router = discover(file.write(settings | {"selector": ["a=1"]}), health_check_interval_secs=99)

    assert "unknown key 'selecter'" in file.reload(router, settings | {"selecter": ["b=2"]})
    assert "'b' is not KEY=VALUE" in file.reload(router, settings | {"selector": ["b"]})
    assert router.healthy_engines() == {old.url, kept.url}

    assert not file.reload(router, settings | {"selector": {"b": 2}})
    router.wait_for_engines(kept, new)
    assert len(kept.probes["/health"]) == 1
    assert router.metrics().total(RESTARTS) == 0

    assert not file.reload(router, {"worker_urls": old.url})
    router.wait_for_engines(old)
    assert not router.metrics().select(AGE)


def test_the_arguments_of_production_stacks_chart_with_our_values(api, discover, start_pods):
    [engine] = start_pods(1)
    api.put(pod("vllm", engine, {"environment": "test", "release": "test"}))
    values = (REPOSITORY / "deploy" / "helm" / "production-stack-values.yaml").read_text()
    flags = [
        *stack_flags(engine.port, selector="environment=test,release=test"),
        *("--k8s-service-discovery-type", "pod-ip", "--routing-logic", "roundrobin"),
        *("--engine-stats-interval", 15, "--request-stats-window", 60),
        *re.findall(r"- (--\S+)", values),  # With those that are only suggested.
    ]
    router = discover(flags, shutdown_delay=0)
    assert router.served_by(CHAT, chat("hi")) == engine.url
    assert "policy least_delay" in router.output


def test_our_values_for_production_stacks_chart_change_only_the_image():
    """Helm merges maps but replaces lists, so a list here would take the place of the user's."""
    values = (REPOSITORY / "deploy" / "helm" / "production-stack-values.yaml").read_text()
    lines = [line for line in values.splitlines() if line.strip()[:1] not in ("", "#")]
    keys = [line.partition(":")[0] for line in lines]
    assert keys == ["routerSpec", "  repository", "  tag", "  imagePullPolicy"]


def test_check_says_which_discovered_engines_answer(api, pair, tmp_path):
    path = kubeconfig(tmp_path / "kubeconfig", api.url)
    result = run_kvroute("check", *stack_flags(pair[0].port), "--kubeconfig", path)
    assert "2 of 2 engines answer" in result.stdout
    assert result.returncode == 0


def test_check_fails_if_the_list_is_refused(api, pair, tmp_path):
    path = kubeconfig(tmp_path / "kubeconfig", api.url, user={"token": "stale"})
    result = run_kvroute("check", *stack_flags(pair[0].port), "--kubeconfig", path)
    assert result.returncode == 3
    assert "Discovery by pods failed" in result.stdout
    assert "status 401: Unauthorized" in result.stderr


def test_a_pod_is_asked_if_it_sleeps_before_it_can_take_requests(api, discover, start_pods):
    awake, sleeper = start_pods(2)
    api.put(pod("awake", awake))
    router = discover(router_flags(awake.port), policy="roundrobin")
    questions = []
    sleeper.routes["/is_sleeping"] = questions.append
    joined = time.monotonic()
    api.put(pod("sleeper", sleeper))
    wait_until(lambda: questions, "the question of sleep")
    # On a stalled machine the probe's second of patience may have run out.
    assert not sleeper.probes.get("/health") or time.monotonic() - joined > 0.9

    questions[0].reply({"is_sleeping": True})
    router.wait_for_output(f"{sleeper.url} is asleep")
    router.wait_for_engines(awake, sleeper)
    assert {router.served_by(CHAT, chat("hi")) for _ in range(2)} == {awake.url}


@pytest.mark.parametrize("first_list", ["succeeds", "fails", "breaks off"])
def test_a_new_replica_is_warm_for_discovered_engines(api, discover, start_pods, store, first_list):
    engines = start_pods(3)
    api.page_size = 1
    api.put(*(pod(f"vllm-{i}", engine) for i, engine in enumerate(engines)))
    options = {"shared_state": store.url, "shared_state_timeout": 60}
    chats = [chat(prose(number, 4000)) for number in range(5)]
    first = discover(stack_flags(engines[0].port), **options)
    homes = [first.served_by(CHAT, body) for body in chats]
    first.wait_for_metric(RECORDS, 5, direction="sent", kind="placement")
    first.stop()

    held = []
    refusal = [refuse(429), held.append]
    api.faults["list"] += {"succeeds": [], "fails": refusal, "breaks off": [None, *refusal]}[
        first_list
    ]
    second = discover(stack_flags(engines[0].port), **options)
    if first_list != "succeeds":
        wait_until(lambda: held, "another list")
        refuse(429)(held[0])
        second.wait_for_metric(CONNECTED, 1)
    assert [second.served_by(CHAT, body) for body in reversed(chats)] == homes[::-1]
    assert second.metrics().decisions() == {"least_delay/primary/cache_hit": 5}


def test_selectors_give_roles_and_an_annotation_the_bootstrap_port(api, discover, start_pods):
    prefill, decode = start_pods(2)
    noted = {"sglang.ai/bootstrap-port": "7001", "vllm.ai/bootstrap-port": "7002"}
    api.put(pod("p", prefill, {"app": "vllm", "role": "p"}, annotations=noted))
    api.put(pod("d", decode, {"app": "vllm", "role": "d"}))
    router = discover(router_flags(decode.port, *SPLIT), pd_disaggregation=True)

    assert api.requests["list"][0]["labelSelector"] == "app=vllm,role in (p,d)"
    assert router.served_by(CHAT, chat("hi")) == decode.url
    body = prefill.next_exchange().json()
    assert (body["bootstrap_host"], body["bootstrap_port"]) == (prefill.host, 7001)


def test_mooncake_asks_the_port_that_the_annotation_gives(api, discover, start_engines):
    prefill, bootstrap = start_engines(2)
    bootstrap.routes["/query"] = reply_with({"0": {"engine_id": "seven"}})
    noted = {"vllm.ai/bootstrap-port": str(bootstrap.port)}
    api.put(pod("p", prefill, {"app": "vllm", "role": "p"}, annotations=noted))
    flags = router_flags(prefill.port, *SPLIT)
    router = discover(flags, vllm_pd_disaggregation=True, kv_connector="mooncake")
    router.wait_for_output('has the Mooncake id "seven"')


def test_a_pod_that_matches_both_selectors_prefills(api, discover, start_pods):
    both, decode, neither = start_pods(3)
    api.put(pod("both", both, {"p": "1", "d": "1"}), pod("decode", decode, {"d": "1"}))
    api.put(pod("neither", neither))
    selectors = ("--prefill-selector", "p=1", "--decode-selector", "d=1")
    router = discover(router_flags(both.port, *selectors), vllm_pd_disaggregation=True)
    census = router.get("/readiness").json()
    assert census["prefill"] == census["decode"] == {"healthy": 1, "total": 1}
    assert router.served_by(CHAT, chat("hi")) == decode.url


def test_the_model_label_gives_roles_and_may_change(api, discover, start_pods):
    a, b, unlabelled = start_pods(3)
    api.put(pod("a", a, {"model": "llama-p"}), pod("b", b, {"model": "llama-d"}))
    api.put(pod("unlabelled", unlabelled))
    router = discover(
        stack_flags(a.port, selector=""),
        routing_logic="disaggregated_prefill",
        prefill_model_labels="llama-p",
        decode_model_labels="llama-d",
    )
    assert router.served_by(CHAT, chat("hi")) == b.url
    api.put(pod("a", a, {"model": "llama-d"}), pod("b", b, {"model": "llama-p"}))
    wait_until(lambda: router.post(CHAT, chat("hi")).headers.get("x-engine") == a.url, "the swap")
    assert not unlabelled.probes


def test_a_service_is_an_engine_while_it_has_a_ready_endpoint(api, discover, engine):
    engine.url = f"http://localhost:{engine.port}"
    api.put(service("localhost"), endpoints("localhost", ready=False), endpoints("unrelated"))
    router = discover(stack_flags(engine.port), k8s_service_discovery_type="service-name")
    assert router.healthy_engines() == set()

    api.put(endpoints("localhost"))
    router.wait_for_engines(engine)
    assert router.served_by(CHAT, chat("hi")) == engine.url
    api.put(endpoints("localhost", pod_uid="second"))
    router.wait_for_metric(RESTARTS, 1)

    api.delete(endpoints("localhost"))
    router.wait_for_engines()
    api.put(endpoints("localhost"))
    router.wait_for_engines(engine)
    api.delete(service("localhost"))
    router.wait_for_engines()
    assert {s.labels["source"] for s in router.metrics().select(AGE)} == {"services", "endpoints"}


def set_asleep(engine, asleep):
    page = f'vllm:engine_sleep_state{{engine="0",sleep_state="awake"}} {int(not asleep)}\n'
    engine.routes["/metrics"] = reply_with(page)


def test_the_sleeping_label_follows_the_engine(api, discover, pair):
    a, b = pair
    api.put(pod("b", b, {"app": "vllm", "sleeping": "true"}))
    discover(stack_flags(a.port), engine_stats_interval=0.02)

    def labelled():
        return [name for name in "ab" if "sleeping" in api.get(pod(name, a))["metadata"]["labels"]]

    set_asleep(a, True)
    wait_until(lambda: labelled() == ["a"], "a's label to be set, and b's stale one removed")
    set_asleep(a, False)
    wait_until(lambda: labelled() == [], "a's label to be removed")
    assert len(api.requests["patch"]) == 3


def test_without_the_right_to_patch_a_sleeper_still_gets_nothing(api, discover, pair):
    a, b = pair
    api.faults["patch"].append(refuse(403))
    set_asleep(a, True)
    router = discover(stack_flags(a.port), policy="roundrobin")
    router.wait_for_output("INFO.* may not patch pods")
    assert {router.served_by(CHAT, chat("hi")) for _ in pair} == {b.url}
    assert router.metrics().total(ERRORS) == 0


def test_an_api_server_that_is_down_at_the_start_is_waited_for(api, discover, pair):
    api.server.stop()
    router = discover(stack_flags(pair[0].port))
    assert router.get("/health").status == 200
    assert router.metrics().total(ERRORS, cause="connection_refused") >= 1
    api.server.start()
    router.wait_for_engines(*pair)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--service-discovery"], "needs --selector"),
        (router_flags(80, "--selector", "vllm"), "--selector: 'vllm' is not KEY=VALUE"),
        (router_flags(80, "--selector", "app!=db"), "'app!=db' is not KEY=VALUE"),
        (["--service-discovery", "--pd-disaggregation"], "needs --prefill-selector"),
        (stack_flags(80, namespace="../x"), "'../x' is not the name of a namespace"),
        (stack_flags(80), "no credentials: this is not a pod"),
    ],
)
def test_bad_settings_stop_the_start(arguments, message):
    result = run_kvroute(*arguments, "--host", "127.0.0.1", "--port", 0)
    assert result.returncode != 0
    assert message in result.stderr
