"""Kubernetes objects, kubeconfig files, and an API server that a test can make misbehave."""

import json
import re
import threading
import time
from copy import deepcopy
from urllib.parse import parse_qsl, urlsplit

from .engine import Engine
from .waiting import wait_until

NAMESPACE = "serving"
TOKEN = "a-secret-token"
PATH = re.compile(r"/api/v1(?:/namespaces/([^/]+))?/(pods|services|endpoints)(?:/([^/]+))?")
TERM = re.compile(r"([\w./-]+)(?:=([\w.-]*)| in \(([^)]*)\))(?:,|$)")


def pod_status(address, *, ready=True, containers_ready=True, restarts=0):
    container = {"name": "vllm", "image": "vllm", "imageID": "", "restartCount": restarts}
    return {
        "phase": "Running",
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [{**container, "ready": containers_ready}],
    }


def pod(name, engine, labels=None, *, namespace=NAMESPACE, status=None, **metadata):
    labels = {"app": "vllm"} if labels is None else labels
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels, **metadata},
        "spec": {"containers": [{"name": "vllm", "image": "vllm"}]},
        "status": pod_status(engine.host, **status or {}),
    }


def service(name, *, namespace=NAMESPACE, model="tiny"):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace, "labels": {"app": "vllm"}},
        "spec": {"selector": {"model": model}, "ports": [{"port": 80}]},
    }


def endpoints(name, *, namespace=NAMESPACE, ready=True, pod_uid="first"):
    """The address is only data: the router goes by the Service's name."""
    address = {"ip": "192.0.2.1", "targetRef": {"kind": "Pod", "uid": pod_uid}}
    return {
        "apiVersion": "v1",
        "kind": "Endpoints",
        "metadata": {"name": name, "namespace": namespace},
        "subsets": [{"addresses" if ready else "notReadyAddresses": [address]}],
    }


def resource_of(thing):
    return {"Pod": "pods", "Service": "services", "Endpoints": "endpoints"}[thing["kind"]]


def kubeconfig(path, server, *, user=None, **cluster):
    """Writes one, and returns its path. Underscores in the cluster's keys become dashes."""
    settings = {key.replace("_", "-"): value for key, value in cluster.items()}
    document = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "here", "user": "router"}}],
        "clusters": [{"name": "here", "cluster": {"server": server, **settings}}],
        "users": [{"name": "router", "user": {"token": TOKEN} if user is None else user}],
    }
    path.write_text(json.dumps(document, indent=1, default=str))
    return path


def stack_flags(port, *, selector="app=vllm", namespace=NAMESPACE):
    return [
        *("--service-discovery", "k8s", "--k8s-namespace", namespace),
        *("--k8s-label-selector", selector, "--k8s-port", port),
    ]


def router_flags(port, *selectors):
    selectors = selectors or ("--selector", "app=vllm")
    return ["--service-discovery", *selectors, "--service-discovery-port", port]


def status(code, message="refused"):
    return {"kind": "Status", "status": "Failure", "code": code, "message": message}


def refuse(code, message="refused"):
    return lambda exchange: exchange.reply(status(code, message), code)


def stream(*lines):
    """A watch that sends these, and ends."""

    def script(exchange):
        exchange.start_stream(content_type="application/json")
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        exchange.finish(*(text.encode() + b"\n" for text in texts))

    return script


def _selects(selector, thing):
    terms = list(TERM.finditer(selector))
    assert "".join(term[0] for term in terms) == selector
    labels = thing["metadata"].get("labels", {})
    return all(labels.get(t[1]) in (t[3].split(",") if t[3] else [t[2]]) for t in terms)


class ApiServer:
    """Lists, watches and patches, with a history from which a watch can resume.

    Each script in `faults[verb]` answers one request in the server's place, oldest first.
    """

    def __init__(self, *, tls=None):
        self.token = TOKEN
        self.page_size = 1000
        self.requests = {"list": [], "watch": [], "patch": []}  # Their query parameters.
        self.faults = {"list": [], "watch": [], "patch": []}
        self.objects = {}
        self._history = []  # Of (before, after). A version is a position in it.
        self._changed = threading.Condition()
        self._watch_number = self._frozen_up_to = self._dropped_up_to = 0
        self.server = Engine(script=self._answer, tls=tls)
        self.url = self.server.url

    def close(self):
        self.drop_watches()
        self.server.close()

    def put(self, *things):
        for thing in things:
            self._change(thing, deepcopy(thing))

    def delete(self, thing):
        self._change(thing, None)

    def get(self, thing):
        return self.objects[self._key(thing)]

    def drop_watches(self):
        """Breaks the connections of those open now."""
        with self._changed:
            self._dropped_up_to = self._watch_number
            self._changed.notify_all()

    def freeze_watches(self):
        """Those open now will say nothing more, and not end."""
        with self._changed:
            self._frozen_up_to = self._watch_number

    def wait_for(self, verb, count):
        wait_until(lambda: len(self.requests[verb]) >= count, f"{verb} number {count}")

    @staticmethod
    def _key(thing):
        return resource_of(thing), thing["metadata"]["namespace"], thing["metadata"]["name"]

    def _change(self, thing, after):
        with self._changed:
            before = self.objects.pop(self._key(thing), None)
            if after:
                after["metadata"].setdefault("uid", after["metadata"]["name"])
                after["metadata"]["resourceVersion"] = str(len(self._history) + 1)
                self.objects[self._key(thing)] = after
            self._history.append((before, after))
            self._changed.notify_all()

    def _answer(self, exchange):
        namespace, resource, name = PATH.fullmatch(exchange.path).groups()
        query = dict(parse_qsl(urlsplit(exchange.target).query))
        verb = "patch" if exchange.method == "PATCH" else "watch" if "watch" in query else "list"

        def is_wanted(thing):
            return (
                thing is not None
                and resource_of(thing) == resource
                and namespace in (None, thing["metadata"]["namespace"])
                and _selects(query.get("labelSelector", ""), thing)
            )

        with self._changed:
            self._watch_number += verb == "watch"
            number = self._watch_number
            fault = self.faults[verb].pop(0) if self.faults[verb] else None
            self.requests[verb].append(query)

        if self.token and exchange.headers.get("authorization") != f"Bearer {self.token}":
            exchange.reply(status(401, "Unauthorized"), 401)
        elif fault:
            fault(exchange)
        elif verb == "list":
            self._list(exchange, query, is_wanted)
        elif verb == "watch":
            self._watch(exchange, query, is_wanted, number)
        else:
            self._patch(exchange, self.objects[resource, namespace, name])

    def _list(self, exchange, query, is_wanted):
        with self._changed:
            things = [thing for _, thing in sorted(self.objects.items()) if is_wanted(thing)]
            metadata = {"resourceVersion": str(len(self._history))}
        start = int(query.get("continue", "+/= 0").removeprefix("+/= "))
        end = start + min(self.page_size, int(query["limit"]))
        if end < len(things):
            metadata["continue"] = f"+/= {end}"
        exchange.reply({"metadata": metadata, "items": things[start:end]})

    def _watch(self, exchange, query, is_wanted, number):
        exchange.start_stream(content_type="application/json")
        version = int(query["resourceVersion"])
        deadline = time.monotonic() + int(query["timeoutSeconds"])
        with self._changed:
            while number > self._dropped_up_to:
                if number <= self._frozen_up_to:
                    self._changed.wait()
                elif version < len(self._history):
                    version += 1
                    self._send_event(exchange, version, is_wanted)
                elif time.monotonic() < deadline:
                    self._changed.wait(deadline - time.monotonic())
                else:
                    exchange.finish()
                    return
        exchange.drop()

    def _send_event(self, exchange, version, is_wanted):
        before, after = self._history[version - 1]
        if is_wanted(after):
            kind, thing = "MODIFIED" if is_wanted(before) else "ADDED", after
        elif is_wanted(before):
            kind, thing = "DELETED", deepcopy(before)
            thing["metadata"]["resourceVersion"] = str(version)
        else:
            return
        line = json.dumps({"type": kind, "object": thing}).encode() + b"\n"
        exchange.send(line[:50])
        exchange.send(line[50:])

    def _patch(self, exchange, thing):
        assert exchange.headers.get("content-type") == "application/merge-patch+json"
        thing = deepcopy(thing)
        labels = thing["metadata"]["labels"] | exchange.json()["metadata"]["labels"]
        thing["metadata"]["labels"] = {key: value for key, value in labels.items() if value}
        self.put(thing)
        exchange.reply(thing)
