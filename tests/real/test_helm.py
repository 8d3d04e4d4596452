"""The chart, installed by the real Helm. The test stands in for the kubelet."""

import re
import signal
from base64 import b64decode

import pytest
import yaml
from cluster import HOST, RBAC, free_port

from harness import (
    CHAT,
    DONE,
    MODEL,
    Client,
    chat,
    hold,
    run_kvroute,
    token,
    wait_until,
    worker_urls,
)
from harness.batches import Batches, lines, repeat_prompt
from harness.kubernetes import endpoints, pod, service
from harness.router import REPOSITORY
from harness.store import CONNECTED

CHART = REPOSITORY / "deploy" / "helm" / "kvroute"
NAME = "router-kvroute"
SELECTED = {"discovery": {"selector": "app=vllm"}}


class Release:
    def __init__(self, cluster):
        self.cluster = cluster
        self.namespace = cluster.new_namespace(
            **{"pod-security.kubernetes.io/enforce": "restricted"}
        )
        self.listen = {"host": HOST, "port": free_port(), "metricsPort": free_port()}

    def install(self, **values):
        command = ["upgrade", "--install", "router", CHART, "--namespace", self.namespace]
        result = self.cluster.helm(*command, values={"listen": self.listen, **values})
        assert result.returncode == 0, result.stderr
        return result.stdout

    def path(self, resource, group="/api/v1"):
        return f"{group}/namespaces/{self.namespace}/{resource}"

    def get(self, resource, group="/api/v1"):
        return self.cluster.call("GET", self.path(resource, group))

    def deployment(self):
        return self.get(f"deployments/{NAME}", "/apis/apps/v1")["spec"]

    def admit_pod(self):
        """The pod as the server takes it, which it would refuse if it were not `restricted`."""
        template = self.deployment()["template"]
        template["metadata"]["name"] = "router"
        return self.cluster.call("POST", self.path("pods?dryRun=All"), template)["spec"]

    def mount_settings(self, folder):
        for name, text in self.get(f"configmaps/{NAME}")["data"].items():
            (folder / "draft").write_text(text)
            (folder / "draft").rename(folder / name)


@pytest.fixture
def release(cluster):
    return Release(cluster)


@pytest.fixture
def run_pod(release, cluster, start_router, tmp_path, monkeypatch):
    def start():
        spec = release.admit_pod()
        [container] = spec["containers"]
        arguments = container["args"]
        variables = {}
        for variable in container.get("env", []):
            source = variable["valueFrom"]["secretKeyRef"]
            value = release.get(f"secrets/{source['name']}")["data"][source["key"]]
            variables[variable["name"]] = b64decode(value).decode()

        for mount in container.get("volumeMounts", []):
            if mount["name"] == "settings":
                release.mount_settings(tmp_path)
                arguments = [word.replace(mount["mountPath"], str(tmp_path)) for word in arguments]
            elif mount["name"] == "tenants":
                [volume] = (each for each in spec["volumes"] if each["name"] == "tenants")
                files = release.get(f"secrets/{volume['secret']['secretName']}")["data"]
                for name, text in files.items():
                    (tmp_path / name).write_bytes(b64decode(text))
                arguments = [word.replace(mount["mountPath"], str(tmp_path)) for word in arguments]
            elif mount["name"] == "batches":
                arguments = [word.replace(mount["mountPath"], str(tmp_path)) for word in arguments]
            else:
                account_token = cluster.token(release.namespace, spec["serviceAccountName"])
                variables |= cluster.mount_account(tmp_path, release.namespace, account_token)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        router = start_router(arguments, port=None, prometheus_port=None, kube_account_dir=tmp_path)

        def probe(kind):
            request = container[f"{kind}Probe"]["httpGet"]
            with Client(HOST, ports[request["port"]]) as client:
                return client.request("GET", request["path"]).status

        router.probe, router.ports, router.spec = probe, ports, spec
        return router

    return start


def test_the_default_router_serves_and_drains(cluster, release, run_pod, start_pods):
    [engine] = start_pods(1, script=hold)
    elsewhere = cluster.new_namespace()
    release.install(
        discovery={"selector": "app in (vllm,x)", "namespace": elsewhere, "port": engine.port}
    )
    router = run_pod()
    assert [router.probe(kind) for kind in ("startup", "liveness", "readiness")] == [200] * 3

    cluster.create(pod("vllm", engine, namespace=elsewhere))
    router.wait_for_engines(engine)
    from_outside = {"Host": f"{NAME}.{release.namespace}.svc"}
    assert router.post("/kvroute/drain", {"url": engine.url}, from_outside).status == 403

    router.send_signal(signal.SIGTERM)
    wait_until(lambda: router.probe("readiness") == 503, "the router to be unready")
    assert router.probe("liveness") == 200
    client = router.begin(CHAT, chat("sent before the Service has caught up", stream=True))
    exchange = engine.next_exchange()
    router.wait_for_output("no longer listening")
    exchange.start_stream()
    exchange.finish(token("whole"), DONE)
    assert client.read_response().body == token("whole") + DONE
    assert router.wait_for_exit() == 0
    assert router.spec["terminationGracePeriodSeconds"] > 5 + 300 + 1


@pytest.mark.parametrize(
    ("discovery", "rights"),
    [
        ({}, {"pods": ["list", "watch"]}),
        ({"labelSleepers": True}, {"pods": ["list", "watch", "patch"]}),
        ({"type": "service-name"}, {"services": ["list", "watch"], "endpoints": ["list", "watch"]}),
        ({"type": "none"}, {}),
    ],
)
def test_the_role_grants_no_more_than_is_needed(release, discovery, rights):
    release.install(discovery=SELECTED["discovery"] | discovery)
    granted = {}
    for role in release.get("roles", RBAC)["items"]:
        for rule in role["rules"]:
            for resource in rule["resources"]:
                granted[resource] = granted.get(resource, []) + rule["verbs"]
    assert granted == rights
    assert release.admit_pod()["automountServiceAccountToken"] == bool(rights)


def test_every_option_together(cluster, release, run_pod, engine, start_store, tmp_path):
    monitors = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
            }
        ],
    }
    definition = {"metadata": {"name": "servicemonitors.monitoring.coreos.com"}, "spec": monitors}
    cluster.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    secrets = {
        "api-key": "engines",
        "client-keys": "one,two",
        "admin-key": "admin",
        "password": "p",
        "tenants.yaml": "tenants: [{name: search, keys: [sk-search]}]",
        "tenant-secret": "a secret that every replica shares",
    }
    cluster.call(
        "POST", release.path("secrets"), {"metadata": {"name": "keys"}, "stringData": secrets}
    )
    cluster.create(service("localhost", namespace=release.namespace))
    cluster.create(endpoints("localhost", namespace=release.namespace))

    store = start_store("--requirepass", "p")
    feed_port = free_port()
    values = {
        "discovery": {"type": "service-name", "selector": "app=vllm", "port": engine.port},
        "keys": {
            name: {"secret": "keys"}
            for name in ("engines", "clients", "admin", "tenants", "tenantSecret")
        },
        "sharedState": {"url": store.url, "password": {"secret": "keys"}},
        "adminNetworks": ["192.0.2.0/24", "2001:db8::/32"],
        "settings": {"routing_logic": "roundrobin", "lmcache_controller_port": feed_port},
        "extraArgs": ["--engine-cache-tokens", 2_000_000],
        "feedPorts": [{"name": "lmcache", "port": feed_port}],
        "service": {"type": "NodePort"},
        "shutdown": {"delaySeconds": 0},
        "autoscaling": {"enabled": True},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    }
    release.install(**values)
    router = run_pod()

    def scrape():
        with Client(HOST, router.ports["metrics"]) as client:
            return client.request("GET", "/metrics").body.decode()

    assert router.probe("readiness") == 200
    assert router.post(CHAT, chat("hi")).status == 401
    assert router.served_by(CHAT, chat("hi"), {"Authorization": "Bearer two"}) == engine.url
    assert engine.next_exchange().headers.get("authorization") == "Bearer engines"
    assert router.served_by(CHAT, chat("hi"), {"Authorization": "Bearer sk-search"}) == engine.url
    resume = {"url": f"http://localhost:{engine.port}"}
    assert router.post("/kvroute/resume", resume, {"Authorization": "Bearer admin"}).status == 200
    wait_until(lambda: f"{CONNECTED} 1" in scrape(), "the store to be reached")

    def port_names(name):
        return [port["name"] for port in release.get(f"services/{name}")["spec"]["ports"]]

    monitor = release.get(f"servicemonitors/{NAME}", "/apis/monitoring.coreos.com/v1")
    internal = release.get(f"services/{NAME}-internal")["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= internal.items()
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert port_names(f"{NAME}-internal") == [monitor["spec"]["endpoints"][0]["port"], "lmcache"]
    assert port_names(NAME) == ["http"]
    scaler = release.get(f"horizontalpodautoscalers/{NAME}", "/apis/autoscaling/v2")
    assert scaler["spec"]["scaleTargetRef"]["name"] == NAME
    budget = release.get(f"poddisruptionbudgets/{NAME}", "/apis/policy/v1")
    assert budget["spec"]["selector"] == release.deployment()["selector"]

    # New settings reach the running pod, which is not replaced.
    template = release.deployment()["template"]
    values["settings"]["routing_logic"] = "random"
    release.install(**values)
    assert release.deployment()["template"] == template
    release.mount_settings(tmp_path)
    router.wait_for_output("reloaded the settings.*routing_logic")


def test_engines_may_be_named_without_kubernetes(release, run_pod, engine):
    values = {"discovery": {"type": "none"}, "shutdown": {"delaySeconds": 0}, "replicas": 2}
    notes = release.install(**values, extraArgs=["--worker-urls", engine.url])
    assert "Without sharedState.url" in notes
    assert run_pod().served_by(CHAT, chat("hi")) == engine.url


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"replicas": 1}, "set discovery.selector"),
        ({"discovery": {"selecter": "app=vllm"}}, "selecter"),
        ({"discovery": {"type": "pods"}}, "pod-ip"),
        (SELECTED | {"sharedState": {"url": "redis://:p@store"}}, "use sharedState.password"),
    ],
)
def test_bad_values_are_refused(cluster, values, message):
    result = cluster.helm("template", CHART, values=values)
    assert result.returncode != 0
    assert message in result.stderr


def test_engines_are_scaled_by_the_need_that_the_router_reports(cluster, start_router, engine):
    deployments = [{"name": "vllm", "model": MODEL, "maxReplicas": 9}]
    values = SELECTED | {"engineAutoscaling": {"deployments": deployments}}
    command = ["template", "router", CHART, "--show-only", "templates/engine-autoscalers.yaml"]
    assert "set engineAutoscaling.prometheus" in cluster.helm(*command, values=values).stderr

    values["engineAutoscaling"]["prometheus"] = "http://prometheus:9090"
    spec = yaml.safe_load(cluster.helm(*command, values=values).stdout)["spec"]
    assert (spec["scaleTargetRef"], spec["maxReplicaCount"]) == ({"name": "vllm"}, 9)

    # Prometheus adds the first two labels, and the router has the others.
    query = spec["triggers"][0]["metadata"]["query"]
    labels = dict(re.findall(r'(\w+)="(.*?)"', query))
    assert (labels.pop("namespace"), labels.pop("service")) == ("default", f"{NAME}-internal")
    router = start_router(worker_urls(engine))
    router.served_by(CHAT, chat("hi"))
    assert router.metrics().value(re.match(r"sum\((\w+)", query)[1], **labels) > 0


def test_the_chart_passes_lint_and_is_of_this_version(cluster):
    result = cluster.helm("lint", "--strict", CHART, values=SELECTED)
    assert result.returncode == 0, result.stdout
    version = run_kvroute("--version").stdout.split()[1]
    assert f'"kvroute:{version}"' in cluster.helm("template", CHART, values=SELECTED).stdout
    assert f'tag: "{version}"' in (CHART.parent / "production-stack-values.yaml").read_text()


def test_batches_get_a_volume_and_a_single_pod(cluster, release, run_pod, start_pods):
    [engine] = start_pods(1, script=repeat_prompt)
    elsewhere = cluster.new_namespace()
    discovery = {"selector": "app=vllm", "namespace": elsewhere, "port": engine.port}
    release.install(discovery=discovery)
    release.install(discovery=discovery, batches={"enabled": True})
    assert release.deployment()["strategy"] == {"type": "Recreate"}
    claim = release.get(f"persistentvolumeclaims/{NAME}")["spec"]
    assert claim["resources"]["requests"]["storage"] == "11Gi"

    # The job is there before any engine is, and waits for one.
    api = Batches(run_pod())
    job = api.start(lines(3))
    api.router.wait_until(
        lambda: api.router.metrics().value("kvroute_batch_lines_total", outcome="postponed"),
        "a line to wait",
    )
    cluster.create(pod("vllm", engine, namespace=elsewhere))
    api.assert_all_answered(job, 3)

    with pytest.raises(AssertionError, match="single replica"):
        release.install(discovery=discovery, batches={"enabled": True}, replicas=2)
