"""Where the router's keys come from, and that a key which is taken away stops working."""

import pytest

from harness import CHAT, chat, run_kvroute, wait_until, worker_urls
from harness.settings import SettingsFile

FREE_PORTS = ["--host", "127.0.0.1", "--port", 0, "--prometheus-port", 0]
NEEDS_RESTART = {"threads": 3}


@pytest.fixture
def file(tmp_path):
    return SettingsFile(tmp_path / "router.yaml")


@pytest.fixture
def keys(tmp_path):
    keys = SettingsFile(tmp_path / "keys")
    keys.write("ann\nbob\n")
    return keys


def refusal(*flags):
    result = run_kvroute(*flags, *FREE_PORTS)
    assert result.returncode == 1, result.stderr
    return result.stderr


def bearer(key):
    return {"Authorization": f"Bearer {key}"} if key else {}


def admitted(router):
    """Which keys a client can use. None stands for a client with no key."""
    keys = "ann", "bob", "cy", None
    return {key for key in keys if router.post(CHAT, chat("hi"), bearer(key)).status == 200}


def is_operator(router, key):
    return router.get("/kvroute/status", bearer(key)).status == 200


@pytest.mark.parametrize(
    "name", ["KVROUTE_CLIENT_API_KEYS", "API_KEY_VALIDATION_URLS", "KVROUTE_ADMIN_KEY"]
)
def test_a_blank_variable_for_a_guard_stops_the_start(engine, naming, monkeypatch, name):
    for blank in "", " \n":
        monkeypatch.setenv(name, blank)
        assert f"{name} is empty" in refusal(*naming(engine))


@pytest.mark.parametrize(
    ("key", "empty"),
    [
        ("client_api_keys", "[]"),
        ("client_api_keys_file", "null"),
        ("api_key_validation_urls", "[]"),
        ("admin_key", "${BLANK}"),
        ("admin_allow", "[]"),
        ("tls_cert", "~"),
    ],
)
def test_a_blank_guard_in_the_file_or_a_flag_stops_the_start(engine, file, monkeypatch, key, empty):
    monkeypatch.setenv("BLANK", "")
    for value in "", '""', empty:
        flags = file.write(f"worker_urls: {engine.url}\n{key}: {value}\n")
        assert f"line 2: {key} is empty" in refusal(*flags)
    flag = "--" + key.replace("_", "-")
    assert f"{flag} is empty" in refusal(flag, "")


def test_a_guard_that_is_blank_in_the_file_may_be_given_elsewhere(
    engine, start_router, file, monkeypatch
):
    monkeypatch.setenv("KVROUTE_CLIENT_API_KEYS", "ann")
    flags = file.write("client_api_keys:\nadmin_key:\n")
    router = start_router([*worker_urls(engine), *flags], admin_key="root")
    assert admitted(router) == {"ann"}
    assert is_operator(router, "root")


def test_the_file_takes_values_from_the_environment(
    engine, start_router, naming, file, monkeypatch
):
    awkward = "a:'\"#{]${OTHER}"
    monkeypatch.setenv("ADMIN_KEY", awkward)
    monkeypatch.setenv("END", "nn")
    flags = file.write('# ${UNSET}\nadmin_key: ${ADMIN_KEY}\nclient_api_keys: ["a${END}", "$$${x"]')
    router = start_router([*naming(engine), *flags])
    assert is_operator(router, awkward)
    assert not is_operator(router, "${ADMIN_KEY}")
    assert admitted(router) == {"ann"}
    router.served_by(CHAT, chat("hi"), bearer("$${x"))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("${NOT_SET}", "line 1: the environment variable NOT_SET is not set"),
        ("${NOT_SET:-secret}", "line 1: write a variable as ${NAME}"),
        ("${secret", "line 1: write a variable as ${NAME}"),
        ("$ADMIN_KEY", "line 1: admin_key: a key is the name of a variable"),
        ("$(ADMIN_KEY)", "line 1: admin_key: a key is the name of a variable"),
    ],
)
def test_a_variable_that_gives_no_value_never_becomes_the_key(file, value, cause):
    message = refusal(*file.write(f"admin_key: {value}\n"))
    assert cause in message
    assert "secret" not in message


def test_an_unexpanded_variable_is_no_key_in_a_flag_or_the_keys_file(keys):
    assert "name of a variable" in refusal("--client-api-keys", "${KEY}")
    keys.write("ann\n${KEY}\n")
    assert "line 2: a key is the name" in refusal("--client-api-keys-file", keys.path)


def test_the_providers_file_takes_values_from_the_environment(
    engine, start_router, file, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("PROJECT", "search")
    provider = {"name": "p", "api_base": engine.url, "models": engine.models}
    file.write({"external_providers": [provider | {"custom_headers": {"Project": "${PROJECT}"}}]})
    router = start_router(["--external-providers-config", file.path], api_key="engines")
    router.served_by(CHAT, chat("hi"))
    assert engine.next_exchange().headers.get("project") == "search"

    # A provider gets the router's key, so nothing would check the key that a page has made up.
    page = {"Origin": "https://other.example"} | bearer("made-up")
    assert router.post(CHAT, chat("hi"), page).status == 403


@pytest.mark.parametrize("broken", [NEEDS_RESTART, {"no_such_key": 1}, "a: [", ""])
def test_the_keys_file_is_followed_while_the_settings_are_refused(
    engine, start_router, naming, file, keys, broken
):
    settings = {"client_api_keys_file": str(keys.path)}
    router = start_router([*naming(engine), *file.write(settings)])
    assert file.reload(router, broken if isinstance(broken, str) else settings | broken)
    assert admitted(router) == {"ann", "bob"}
    assert keys.reload(router, "bob\ncy\n")
    assert admitted(router) == {"bob", "cy"}


def test_a_faulty_keys_file_keeps_no_removed_key(engine, start_router, naming, keys):
    router = start_router(naming(engine), client_api_keys_file=keys.path)
    assert "line 1" in keys.reload(router, "two words\nbob\n")
    assert admitted(router) == {"bob"}
    assert "holds no key" in keys.reload(router, "# bob\n")
    assert admitted(router) == set()
    assert not keys.reload(router, "ann\n")
    assert admitted(router) == {"ann"}

    keys.path.unlink()
    router.wait_for_output("cannot read")
    assert admitted(router) == set()


def test_keys_in_the_settings_file_are_revoked_by_a_refused_reload(
    engine, start_router, naming, file
):
    router = start_router(
        [*naming(engine), *file.write({"client_api_keys": "ann,bob,cy", "admin_key": "old"})]
    )
    assert file.reload(router, NEEDS_RESTART | {"client_api_keys": "bob,cy", "admin_key": "new"})
    assert admitted(router) == {"bob", "cy"}
    assert [is_operator(router, key) for key in ("old", "new")] == [False, True]

    assert file.reload(router, {"api_key": "${NOT_SET}", "client_api_keys": "cy", "admin_key": ""})
    assert admitted(router) == {"cy"}
    assert [is_operator(router, key) for key in ("new", None)] == [False, False]

    for slip in "client_api_keys: [cy", "client_api_kyes: cy", "":
        assert file.reload(router, slip)
        assert admitted(router) == {"cy"}

    assert "no client key is left" in file.reload(router, {})
    assert admitted(router) == set()
    assert not file.reload(router, {"client_api_keys": "ann"})
    assert admitted(router) == {"ann"}


def test_keys_are_revoked_by_a_settings_file_that_is_not_yaml(
    engine, start_router, file, monkeypatch
):
    monkeypatch.setenv("KEY", "cy")
    flags = file.write("admin_key: root\nclient_api_keys:\n- ann\n- bob\n- ${KEY}\n")
    router = start_router([*worker_urls(engine), *flags])
    assert file.reload(router, "client_api_keys:\n- ann\n# - bob\n\t- ${KEY}\n")
    assert admitted(router) == {"ann", "cy"}
    assert [is_operator(router, key) for key in ("root", None)] == [False, False]


def test_a_refused_reload_moves_to_another_keys_file_if_it_exists(
    engine, start_router, file, keys, tmp_path
):
    other = SettingsFile(tmp_path / "other")
    router = start_router(
        [*worker_urls(engine), *file.write({"client_api_keys_file": str(keys.path)})]
    )
    moved = NEEDS_RESTART | {"client_api_keys_file": str(other.path)}
    assert file.reload(router, moved)
    assert admitted(router) == {"ann", "bob"}

    assert other.reload(router, "bob\ncy\n")
    assert admitted(router) == {"bob", "cy"}
    other.write("cy\n")
    wait_until(lambda: admitted(router) == {"cy"}, "the other file to be followed")


def test_running_out_of_descriptors_revokes_no_key(engine, start_router, keys):
    router = start_router(worker_urls(engine), client_api_keys_file=keys.path)
    client = router.connect()
    assert client.request("GET", "/version", None, bearer("ann")).status == 200
    with router.starved_of_descriptors():
        router.wait_for_output("keeping the old settings")
        assert client.request("GET", "/version", None, bearer("ann")).status == 200
        keys.write("bob\n")
    wait_until(lambda: admitted(router) == {"bob"}, "the key to be revoked")
