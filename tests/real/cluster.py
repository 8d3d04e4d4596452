"""A real Kubernetes API server and its etcd, on loopback. Nothing runs the pods."""

import json
import re
import subprocess
from contextlib import suppress
from itertools import count

from harness import Client, Process, reserve_port
from harness.kubernetes import kubeconfig, resource_of
from harness.router import REPOSITORY
from harness.tls import Authority

HOST = "127.0.0.1"
ADMIN_TOKEN = "the-administrators-token"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


def free_port():
    with reserve_port(HOST) as reservation:
        return reservation.getsockname()[1]


def documented_role(name):
    blocks = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/kubernetes.md").read_text(), re.S)
    [role] = [block for block in blocks if f"name: {name}" in block]
    return role


class Cluster:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self._numbers = count()
        self.authority = Authority(folder, "cluster")
        self._pair = self.authority.issue("api")
        self.port = free_port()
        self.url = f"https://{HOST}:{self.port}"
        (folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
        self._kubeconfig = self.write_kubeconfig(folder / "admin", {"token": ADMIN_TOKEN})

        self._etcd_url, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
        command = [
            *(programs / "etcd", "--data-dir", folder / "etcd"),
            *("--listen-client-urls", self._etcd_url, "--advertise-client-urls", self._etcd_url),
            *("--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers),
            *("--initial-cluster", f"default={peers}"),
        ]
        self._etcd = Process(command, folder / "etcd.log")
        self._server = None

    def start(self):
        certificate, key = self._pair
        command = [
            *(self._programs / "kube-apiserver", "--etcd-servers", self._etcd_url),
            *("--bind-address", HOST, "--advertise-address", HOST, "--secure-port", self.port),
            *("--tls-cert-file", certificate, "--tls-private-key-file", key),
            *("--client-ca-file", self.authority.certificate, "--authorization-mode", "RBAC"),
            *("--token-auth-file", self._folder / "tokens.csv"),
            *("--service-account-key-file", certificate),
            *("--service-account-signing-key-file", key),
            *("--service-account-issuer", self.url, "--service-cluster-ip-range", "192.0.2.0/24"),
            *("--endpoint-reconciler-type", "none"),
        ]
        self._server = Process(command, self._folder / f"api-{next(self._numbers)}.log")

        def is_ready():
            with suppress(OSError):
                return self.request("GET", "/readyz").status == 200

        self._server.wait_until(is_ready, "the API server to be ready", timeout=180)

    def stop(self):
        if self._server:
            self._server.terminate()

    def close(self):
        self.stop()
        self._etcd.terminate()

    def request(self, method, path, body=None, content_type="application/json", token=ADMIN_TOKEN):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
        with Client(HOST, self.port, self.authority.client_context()) as client:
            return client.request(method, path, body, headers)

    def call(self, *arguments):
        response = self.request(*arguments)
        assert response.status < 300, response.body
        return response.json()

    def patch(self, path, change):
        return self.call("PATCH", path, change, "application/merge-patch+json")

    def create(self, thing):
        """Makes a Pod with its status, a Service or an Endpoints, and returns its path."""
        metadata = thing["metadata"]
        collection = f"/api/v1/namespaces/{metadata['namespace']}/{resource_of(thing)}"
        self.call("POST", collection, thing)
        path = f"{collection}/{metadata['name']}"
        if "status" in thing:
            self.patch(f"{path}/status", {"status": thing["status"]})
        return path

    def new_namespace(self, **labels):
        name = f"test-{next(self._numbers)}"
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        for account in "default", "router":
            accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
            self.call("POST", accounts, {"metadata": {"name": account}})
        return name

    def grant(self, role, namespace, subject=None):
        """Binds a Role, given as YAML, to the account `router`; with no namespace, everywhere."""
        kind = "Role" if namespace else "ClusterRole"
        scope = f"{RBAC}/namespaces/{namespace}/roles" if namespace else f"{RBAC}/clusterroles"
        role = role.replace("kind: Role", f"kind: {kind}")
        name = self.call("POST", scope, role, "application/yaml")["metadata"]["name"]
        subject = subject or {"kind": "ServiceAccount", "name": "router", "namespace": namespace}
        binding = {"roleRef": {"kind": kind, "name": name}, "subjects": [subject]}
        self.call("POST", f"{scope[:-1]}bindings", {"metadata": {"name": name}, **binding})
        return f"{scope}/{name}"

    def token(self, namespace, account="router", **spec):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": spec})["status"]["token"]

    def mount_account(self, folder, namespace, token):
        """Lays out what a pod is given, and returns its variables."""
        (folder / "token").write_text(token)
        (folder / "namespace").write_text(namespace)
        (folder / "ca.crt").write_bytes(self.authority.certificate.read_bytes())
        return {"KUBERNETES_SERVICE_HOST": HOST, "KUBERNETES_SERVICE_PORT": str(self.port)}

    def write_kubeconfig(self, path, user):
        kubeconfig(path, self.url, user=user, certificate_authority=self.authority.certificate)
        path.chmod(0o600)
        return path

    def helm(self, *arguments, values=None):
        command = [self._programs / "helm", "--kubeconfig", self._kubeconfig, *arguments]
        return subprocess.run(
            [*command, *(["--values", "-"] if values else [])],
            input=json.dumps(values),
            env={"HOME": str(self._folder)},
            capture_output=True,
            text=True,
            timeout=120,
        )
