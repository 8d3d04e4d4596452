"""Configuration files, variables, the replaced routers' other flags, and `kvroute check`."""

import json
import re

import pytest

from harness import CHAT, MODEL, chat, reply_with, run_kvroute, static_backends, worker_urls

BOM = "\ufeff"

CLEAN = """\
service_discovery: static
routing_logic: roundrobin
queue_size: 7
disable_retries: true
static_backends: {a},{b}
static_models: m,m
"""

AS_PEOPLE_SAVE_IT = {
    "windows": BOM + CLEAN.replace("\n", "\r\n"),
    "spaces_and_commas": CLEAN.replace("{a},{b}", "{a} , {b},").replace("m,m", "m, m  "),
    "url_endings": CLEAN.replace("{a},{b}", "{a}/,{b}/v1/"),
    "quoted": CLEAN.replace("7", '"7"').replace("true", "'True'"),
    "yaml_words": CLEAN.replace("true", "yes") + "session_key:\ncallbacks: ~\n",
    "dashes": CLEAN.replace("_", "-"),
    "lists": CLEAN.replace(" {a},{b}", "\n  - {a}\n  - {b}").replace("m,m", "[&m m, *m]"),
    "markers_and_comments": "# Ours\n---\n" + CLEAN.replace("7", "7 # few") + "\n---\n",
    "models_as_a_map": CLEAN.partition("static_backends")[0]
    + "static_models:\n  m:\n    static_backends:\n      - {a}\n      - {b}\n  unused: {{}}\n",
    "json": '{{"service_discovery":"static","routing_logic":"roundrobin","queue_size":7.0,\n'
    '\t"disable_retries":true,"static_backends":"{a},{b}","static_models":["m","m"],\n'
    '\t"k8s_port":null,"callbacks":""}}',
}


def settings_of(result, heading="Set by"):
    """One part of what `kvroute check` printed."""
    assert result.returncode == 0, result.stderr
    section = result.stdout.partition(f"# {heading}")[2].partition("\n\n")[0]
    pairs = (line.partition("  # ")[0].split(": ", 1) for line in section.splitlines()[1:])
    return {key: value if value == "(hidden)" else json.loads(value) for key, value in pairs}


@pytest.fixture
def check_file(tmp_path):
    def check(text, *flags):
        path = tmp_path / "router.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return run_kvroute("check", "--dynamic-config-yaml", path, *flags)

    return check


def test_a_file_as_people_save_it_means_the_same(start_engines, check_file):
    def meaning(text):
        result = check_file(text.format(a=a.url, b=b.url))
        settings = settings_of(result)
        del settings["static_backends"]
        return settings, result.stdout.partition("# Engines")[2], result.stderr

    a, b = start_engines(2, models=["m"])
    clean = meaning(CLEAN)
    assert clean[0].items() >= {"policy": "roundrobin", "queue_size": 7}.items()
    assert f'{a.url} answers, serves "m"\n' in clean[1] and "2 of 2" in clean[1]
    for name, text in AS_PEOPLE_SAVE_IT.items():
        assert meaning(text) == clean, name


def test_production_stacks_maps_are_flattened_in_order(start_engines, check_file):
    a, b = start_engines(2, models=["talker", "embedder"])
    settings = settings_of(
        check_file(f"""
static_models:
  talker: {{static_backends: ["{b.url}", "{a.url}"], static_model_type: chat}}
  embedder:
    static_model_type: embeddings
    static_backends: {a.url}
static_aliases:
  fast: talker
""")
    )
    assert settings["static_backends"] == [b.url, a.url, a.url]
    assert settings["static_models"] == ["talker", "talker", "embedder"]
    assert settings["static_model_types"] == ["chat", "chat", "embeddings"]
    assert settings["static_aliases"] == ["fast:talker"]


def test_flags_that_take_several_words_take_strings_lists_and_maps(engine, check_file):
    endpoints = ["tcp://127.0.0.1:1", "tcp://127.0.0.1:2"]
    for text in [
        "model_policy: a=random, b=roundrobin\n"
        f"kv_event_source: {engine.url}={', '.join(endpoints)}",
        json.dumps(
            {
                "model_policy": {"a": "random", "b": "roundrobin"},
                "kv_event_source": {engine.url: endpoints},
            }
        ),
    ]:
        settings = settings_of(check_file(text))
        assert settings["model_policy"] == ["a=random", "b=roundrobin"]
        assert settings["kv_event_source"] == [f"{engine.url}={','.join(endpoints)}"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("port: 1\nprot: 2", "line 2: unknown key 'prot'; did you mean port?"),
        ("\n\nport: eighty", "line 3: port cannot be 'eighty'"),
        ("port: 1\nport: 2", "line 2: the key 'port' is on line 1 too"),
        ("policy: random\nrouting_logic: random", "line 2: policy is set on line 1 too"),
        ("port: [1, 2]", "line 1: port needs one value"),
        ("worker_urls:\n- http://127.0.0.1:1\n- 127.0.0.1:2", "line 3: worker_urls: '127.0.0.1:2'"),
        (
            "static_backends: http://127.0.0.1:1\nstatic_models: a,b",
            "line 1: static_backends lists 1 but static_models lists 2",
        ),
        ("static_models:\n  m:\n    static_backend: x", "line 3: unknown key 'static_backend'"),
        ("static_models:\n\tm: 1", "line 2: .*indent with spaces"),
        ('{"port": 1\n"host": "h"}', "line 2: did not find expected ','"),
        ("--port 80", "line 1: the file must be a map"),
        ("port: 1\n---\nport: 2", "line 3: a second document"),
        ("config: other.yaml", "line 1: config cannot be a key"),
        (b"port: 1\n# caf\xe9 \n", "line 2: .*save the file as UTF-8"),
        ("\nclient_api_keys: ''", "line 2: client_api_keys is empty"),
        ("\notel_endpoint: ftp://127.0.0.1", "line 2: .*otel_endpoint"),
        ("a: " + "[" * 100, "line 1: it is nested more than 32 deep"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(check_file, text, cause):
    result = check_file(text)
    assert result.returncode == 1
    assert re.search(rf"router\.yaml, {cause}", result.stderr)


def test_check_makes_no_log_files(tmp_path):
    result = run_kvroute("check", "--log-dir", tmp_path / "logs", "--access-log", tmp_path / "a")
    assert settings_of(result)["access_log"] == str(tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_a_missing_file_is_named(tmp_path):
    result = run_kvroute("check", "--dynamic-config-json", tmp_path / "absent.json")
    assert result.returncode == 1
    assert "absent.json: No such file" in result.stderr


def test_flags_beat_the_file_which_beats_variables(check_file, monkeypatch):
    monkeypatch.setenv("LOADAWARE_BETA", "3")
    assert settings_of(check_file("{}"))["loadaware_beta"] == 3
    assert settings_of(check_file("loadaware_beta: 2"))["loadaware_beta"] == 2
    result = check_file("loadaware_beta: 2", "--loadaware-beta=0.5")
    assert settings_of(result)["loadaware_beta"] == 0.5
    assert "--loadaware-beta on the command line overrides" in result.stderr

    monkeypatch.setenv("LOADAWARE_BETA", "much")
    assert "LOADAWARE_BETA cannot be 'much'" in check_file("{}").stderr


@pytest.mark.parametrize(
    ("value", "level"),
    [
        ("debug", "debug"),
        ("WARN,hyper=debug", "warn"),
        ("info,vllm_router_rs=error,vllm_router_rs::core=debug", "error"),
        ("hyper=debug", "info"),
    ],
)
def test_rust_log_overrides_the_log_level(monkeypatch, value, level):
    monkeypatch.setenv("RUST_LOG", value)
    assert settings_of(run_kvroute("check", "--log-level", "info"))["log_level"] == level


def test_a_split_fleet_is_sent_openai_api_key_and_no_other_is(start_engines, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-variable")
    whole, prefill, decode = start_engines(3)
    run_kvroute("check", *worker_urls(whole))
    run_kvroute("check", "--vllm-pd-dis", "--prefill", prefill.url, "none", "--decode", decode.url)
    assert whole.probes["/health"][0].headers.get("authorization") is None
    assert decode.probes["/health"][0].headers.get("authorization") == "Bearer from-the-variable"


def test_check_says_which_engines_answer_and_hides_secrets(start_engines, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "s3cret")
    up, down = start_engines(2)
    flags = [*static_backends(up, down), "--admin-key", "s3cret", "--sentry-dsn", "s3cret"]
    flags += ["--host", "127.0.0.1", "--port", up.port]  # Taken, and never opened.
    assert settings_of(run_kvroute("check", *flags))["api_key"] == "(hidden)"
    assert settings_of(run_kvroute("check", *flags), "Defaults")["policy"] == "least_delay"

    down.stop()
    result = run_kvroute("check", *flags, "--static-models", "misspelt,m")
    assert result.returncode == 3
    assert f'{up.url} answers, serves "misspelt" (which it does not list)' in result.stdout
    assert f"{down.url} is not ready" in result.stdout
    assert re.search(f"{down.url}.*refused", result.stderr)
    assert "s3cret" not in result.stdout + result.stderr
    assert not up.exchanges


@pytest.mark.parametrize(
    "flags",
    [
        "--host 127.0.0.1:8000",
        "--prometheus-host http://127.0.0.1:8000",
        "--lmcache-controller-host [::1]:9000",
        "--kv-event-bind 5557",
        "--lmcache-hash-quirks odd",
        "--lmcache-hash-seed many",
        "--lmcache-instance nameless",
        "--kv-event-source http://127.0.0.1:1",
        "--vllm-discovery-address portless --vllm-pd-disaggregation",
        "--shared-state mysql://127.0.0.1",
        "--tls-cert absent.pem --tls-key absent.pem",
    ],
)
def test_check_judges_the_parts_that_it_does_not_start(flags):
    result = run_kvroute("check", *flags.split())
    assert result.returncode == 1
    assert result.stderr.startswith("kvroute: ") and flags.split()[0] in result.stderr


@pytest.mark.parametrize(
    ("flags", "notice", "setting"),
    [
        ("--prefill-policy random", "--decode-policy have no effect", "variables\n\n# Engines"),
        ("--max-payload-size 4294967296", "taken as 1G", "max_payload_size: 1073741824"),
    ],
)
def test_what_vllm_router_lets_pass_gets_a_notice(flags, notice, setting):
    result = run_kvroute("check", *flags.split())
    assert result.returncode == 0
    assert notice in result.stderr and setting in result.stdout


SPLIT = "--vllm-pd-disaggregation --prefill {0} --decode {1}"


@pytest.mark.parametrize(
    ("flags", "idle"),
    [
        ("--cache-threshold 0.5 --session-key user", ["--session-key", "--cache-threshold"]),
        ("--policy roundrobin --ttft-objective 5s", ["--ttft-objective"]),
        (f"{SPLIT} --tpot-objective 100ms --slow-start 5", ["--tpot-objective"]),
        ("--ttft-objective 5s", []),
        ("--policy cache_aware --cache-threshold 0.5", []),
        ("--policy kv_aware --kv-aware-threshold 9 --session-key user", []),
        ("--model-policy m=cache_aware --balance-abs-threshold 9", []),
        (f"{SPLIT} --prefill-policy cache_aware --cache-threshold 0.5", []),
    ],
)
def test_a_setting_of_a_policy_that_is_not_in_use_gets_a_notice(start_engines, flags, idle):
    urls = [engine.url for engine in start_engines(2)]
    result = run_kvroute("check", *flags.format(*urls).split())
    assert result.returncode == 0
    assert re.findall(r"(\S+) has no effect", result.stderr) == idle


def test_check_shows_that_a_url_with_a_wrong_path_gives_no_models(engine, router):
    url = f"{router.url}/wrong"
    result = run_kvroute("check", "--worker-urls", url, engine.url)
    assert f"{url} answers, but no model was learnt from {url}/v1/models" in result.stdout
    assert f'{engine.url} answers, serves "{MODEL}"' in result.stdout


def test_a_guard_that_is_only_in_dotenv_stops_the_start(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = f"API_KEY_VALIDATION_URLS={engine.url}\n"
    (tmp_path / ".env").write_text(f"# {line}")
    assert run_kvroute("check").stderr == ""
    (tmp_path / ".env").write_text(f"A=b\r\nexport {line}")
    result = run_kvroute("--port", 0, "--prometheus-port", 0)
    assert result.returncode == 1
    assert "API_KEY_VALIDATION_URLS is in .env" in result.stderr
    monkeypatch.setenv("API_KEY_VALIDATION_URLS", engine.url)
    assert run_kvroute("check").stderr == ""


HARMLESS = """--backend trtllm --enable-igw --mini-lb --worker-startup-check-interval 1
    --eviction-interval-secs 120 --max-tree-size 67108864 --cb-window-duration-secs 120
    --history-backend none --kv-event-model m --kv-event-strict-recovery --kv-hybrid-layout l.json
    --router-temperature 0 --kv-penalty-host 0.8 --kv-penalty-external 0.6 --kv-penalty-disk 0.3
    --kv-aware-session-affinity-ttl-secs 60 --profile
    --wasm-middleware-sha256 00 --wasm-middleware-route /v1/completions
    --program-scheduling-config-json {} --request-rewriter noop
    --feature-gates PIIDetection=true,SemanticCache=false --semantic-cache-model m
    --semantic-cache-dir d --semantic-cache-threshold 0.95
    --sentry-dsn d --sentry-traces-sample-rate 0.1
    --sentry-profile-session-sample-rate 1.0""".split()  # noqa: SIM905


def test_each_harmless_flag_gets_one_notice(engine, start_router):
    router = start_router(worker_urls(engine) + HARMLESS)
    assert router.served_by(CHAT, chat("hello")) == engine.url
    noticed = re.findall(r"(--[\w-]+) has no effect", router.output)
    assert sorted(noticed) == sorted(word for word in HARMLESS if word.startswith("--"))


@pytest.mark.parametrize(
    ("flags", "lack"),
    [
        ("--callbacks hooks.mine", "Python callbacks"),
        ("--feature-gates A=false,SemanticCache=TRUE", "semantic cache"),
        ("--wasm-middleware plugin.wasm", "WASM"),
        ("--worker-urls grpc://127.0.0.1:1", "gRPC"),
        ("--epd-config {}", "encoder stage"),
        ("--pd-pair a=b", "pairs"),
        ("--kv-connector mooncake-v2", "mooncake-v2"),
    ],
)
def test_a_flag_for_what_kvroute_lacks_stops_the_start(flags, lack):
    result = run_kvroute("--host", "127.0.0.1", "--port", 0, *flags.split())
    assert result.returncode != 0
    assert "kvroute lacks" in result.stderr and lack in result.stderr


def test_an_outside_service_can_be_the_one_worker(engine, start_router):
    engine.routes["/health"] = engine.routes["/metrics"] = reply_with(status=404)
    engine.routes["/v1/models"] = reply_with({"error": "no key"}, status=401)
    router = start_router(["--backend", "openai", "--worker-urls", f"{engine.url}/v1"])
    headers = {"authorization": "Bearer the-clients"}
    assert router.served_by(CHAT, chat("hello", model="gpt-4o"), headers) == engine.url
    assert engine.exchanges[0].headers.get("authorization") == "Bearer the-clients"


def test_a_router_starts_with_no_workers(start_router):
    empty_lists = ["--worker-urls", "--cors-allowed-origins", "--request-id-headers", "--selector"]
    router = start_router([*empty_lists, "--otel-excluded-paths"])
    assert router.get("/liveness").status == 200
    assert router.get("/readiness").status == 503
    assert router.post(CHAT, chat("hello", model=MODEL)).status in (404, 503)


def test_log_dir_holds_a_copy_of_the_log(engine, start_router, tmp_path):
    router = start_router(worker_urls(engine), log_dir=tmp_path / "new" / "logs")
    router.stop()
    files = sorted((tmp_path / "new" / "logs").iterdir())
    assert re.fullmatch(r"vllm-router\.\d{4}-\d\d-\d\d", files[0].name)
    assert "".join(file.read_text() for file in files) == router.output

    result = run_kvroute("--host", "127.0.0.1", "--port", 0, "--log-dir", files[0])
    assert result.returncode == 1
    assert "--log-dir: cannot write" in result.stderr
