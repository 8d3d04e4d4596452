"""Service accounts and kubeconfig files."""

import re
import socket
from base64 import b64encode, encodebytes

import pytest

from harness import run_kvroute
from harness.kubernetes import (
    NAMESPACE,
    TOKEN,
    ApiServer,
    kubeconfig,
    pod,
    stack_flags,
)
from harness.tls import Authority, server_context


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("cluster"), "cluster")


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("stranger"), "stranger")


@pytest.fixture(scope="module")
def pair(authority):
    return authority.issue("api")


@pytest.fixture
def start_api(cleanup, engine, pair):
    def start(**options):
        api = ApiServer(tls=server_context(pair, **options))
        cleanup.callback(api.close)
        api.put(pod("vllm", engine))
        return api

    return start


@pytest.fixture
def api(start_api):
    return start_api()


@pytest.fixture
def account(api, authority, tmp_path, monkeypatch):
    """Makes this look like a pod of the cluster, and gives its service account's folder."""
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "namespace").write_text(NAMESPACE)
    (tmp_path / "ca.crt").write_bytes(authority.certificate.read_bytes())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", api.server.host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api.server.port))
    return tmp_path


def inline(path):
    return b64encode(path.read_bytes()).decode()


def test_a_service_accounts_token_rotates(api, account, start_router, engine):
    router = start_router(stack_flags(engine.port), kube_account_dir=account)
    assert router.healthy_engines() == {engine.url}
    api.wait_for("watch", 1)

    api.token = "the-next-token"
    api.drop_watches()
    router.wait_for_output("status 401: Unauthorized")
    api.delete(pod("vllm", engine))
    (account / "token").write_text("the-next-token\n")
    router.wait_for_engines()
    assert TOKEN not in router.output


def test_a_renewed_authority_is_taken_up(api, account, authority, stranger, start_router, engine):
    (account / "ca.crt").write_bytes(stranger.certificate.read_bytes())
    router = start_router(stack_flags(engine.port), kube_account_dir=account)
    router.wait_for_output(r"not from a trusted authority \(the service account's ca.crt\)")
    assert api.requests["list"] == []

    (account / "next").write_bytes(authority.certificate.read_bytes())
    (account / "next").rename(account / "ca.crt")
    router.wait_for_engines(engine)


def test_the_routers_own_pod_is_no_engine(api, account, start_router, start_pods, engine):
    [ourselves] = start_pods(1)
    api.delete(pod("vllm", engine))
    api.put(pod(socket.gethostname(), ourselves))
    router = start_router(stack_flags(ourselves.port), kube_account_dir=account)
    assert router.healthy_engines() == set()


def test_a_pod_without_its_token_is_told_what_to_set(account):
    (account / "token").unlink()
    result = run_kvroute(*stack_flags(80), "--kube-account-dir", account, "--host", "127.0.0.1")
    assert result.returncode == 1
    assert "automountServiceAccountToken" in result.stderr


@pytest.mark.parametrize("as_data", [False, True])
def test_a_client_certificate(start_api, authority, start_router, engine, tmp_path, as_data):
    api = start_api(clients_of=authority)
    api.token = None
    ours = authority.issue("router")
    suffix, value = ("-data", inline) if as_data else ("", str)
    path = kubeconfig(
        tmp_path / "config",
        api.url,
        user={
            f"client-certificate{suffix}": value(ours.certificate),
            f"client-key{suffix}": value(ours.key),
        },
        **{f"certificate-authority{suffix}": value(authority.certificate)},
    )
    assert start_router(stack_flags(engine.port), kubeconfig=path).healthy_engines() == {engine.url}


def test_kubectls_own_file_as_an_editor_leaves_it(
    api, authority, stranger, start_router, engine, tmp_path
):
    bundle = stranger.certificate.read_bytes() + authority.certificate.read_bytes()
    folded = encodebytes(bundle).decode().replace("\n", "\n      ")
    text = f"""\
apiVersion: v1
kind: Config
preferences: {{}}
current-context: test  # The usual one.
clusters:
- cluster:
    insecure-skip-tls-verify: false
    server: {api.url}/
    certificate-authority-data: >-
      {folded}
  name: here
contexts:
- context: {{cluster: here, user: router}}
  name: test
users:
- name: someone-else
  user:
    exec: {{command: a-plug-in}}
- name: router
  user:
    tokenFile: secrets/token
"""
    (tmp_path / ".kube" / "secrets").mkdir(parents=True)
    (tmp_path / ".kube" / "config").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / ".kube" / "secrets" / "token").write_text(TOKEN + "\r\n", encoding="utf-8-sig")
    assert start_router(stack_flags(engine.port)).healthy_engines() == {engine.url}


def test_a_list_of_files_is_merged_and_beats_the_service_account(
    api, account, authority, start_router, engine, tmp_path, monkeypatch
):
    (account / "token").write_text("not-the-token")
    first = tmp_path / "first"
    first.write_text(
        "contexts: [{name: mine, context: {cluster: here, user: me}}]\n"
        f"users: [{{name: me, user: {{token: {TOKEN}}}}}]\n"
    )
    second = kubeconfig(
        tmp_path / "second", api.url, user={}, certificate_authority=authority.certificate
    )
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path / 'missing'}:{second}")
    router = start_router(stack_flags(engine.port), kube_context="mine", kube_account_dir=account)
    assert router.healthy_engines() == {engine.url}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"user": {"exec": {"command": "x"}}}, "exec is not supported: credential plug-ins"),
        ({"user": {"auth-provider": {"name": "oidc"}}}, "auth-provider is not supported"),
        ({"user": {"token": "two\r\nlines"}}, "is not one word of printable ASCII"),
        ({"user": {"tokenFile": "absent"}}, "absent: No such file"),
        ({"user": {"client-key-data": "AAAA"}}, "client-key-data needs client-certificate"),
        ({"insecure_skip_tls_verify": True}, "line 17: insecure-skip-tls-verify is not supported"),
        ({"certificate_authority_data": "DATA+OMITTED"}, "is not a PEM bundle"),
        ({"certificate_authority_data": "%%"}, "certificate-authority-data is not base64"),
        ({"server": "127.0.0.1:1"}, "the cluster's server: .* does not start with http"),
    ],
)
def test_a_kubeconfig_that_cannot_work_says_why(tmp_path, settings, message):
    path = kubeconfig(tmp_path / "config", **{"server": "https://127.0.0.1:1"} | settings)
    result = run_kvroute(*stack_flags(80), "--kubeconfig", path, "--host", "127.0.0.1", "--port", 0)
    assert result.returncode == 1
    assert re.search(message, result.stderr), result.stderr
