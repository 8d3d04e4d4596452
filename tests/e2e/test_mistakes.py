"""Settings that are valid, but cannot do what they seem to, are named with their cause."""

import pytest

from harness import CHAT, MODEL, chat, reply_with, run_kvroute, static_backends, worker_urls


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("--static-aliases a:v1,a:v2", "'a:v1' has no effect, since a later entry leads to 'v2'"),
        ("--static-aliases a:b:v1,a:b:v2", "'a:b:v1' has no effect"),
        ("--static-aliases a:v3", "'a:v3' leads to a model that no engine or provider lists"),
        ("--static-aliases a:b:v3", "'a:b:v3' leads to a model that no engine"),
        ("--static-aliases a:v1,b:a", "'b:a' leads to a model that no engine"),
        ("--static-aliases v1:v2", "'v1:v2' hides the model 'v1'"),
        ("--static-aliases a:v1 --static-aliases b:v2", "--static-aliases is repeated"),
        ("--static-aliases a:v1 --model-policy a=random", "names 'a', which no engine lists"),
    ],
)
def test_a_name_that_misleads_gets_one_warning(start_engine, start_router, naming, flags, warning):
    arguments = [*naming(start_engine(models=["v1"]), start_engine(models=["v2"])), *flags.split()]
    [line] = run_kvroute("check", *arguments).stderr.splitlines()
    assert warning in line
    assert start_router(arguments).output.count(warning) == 1


def test_sound_names_get_no_warning(engine, naming):
    aliases = f"a:{MODEL},a:{MODEL},a:b:{MODEL},{MODEL}:{MODEL},c:coming"
    flags = ["--static-aliases", aliases, "--model-policy", f"{MODEL}=random"]
    result = run_kvroute("check", *naming(engine), *flags, "--expected-models", "coming")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_provider_that_hides_a_model_is_named_once_an_engine_lists_it(
    engine, start_engine, start_router, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-outside")
    provider = start_engine(models=["big"])
    path = tmp_path / "providers.yaml"
    path.write_text(
        f"external_providers: [{{name: far, api_base: '{provider.url}', models: [big]}}]"
    )
    arguments = [*worker_urls(engine), "--external-providers-config", path]
    router = start_router(arguments, static_aliases="a:absent", health_check_interval_secs=0.05)
    assert "hides" not in router.output

    engine.models.append("big")
    warning = "the provider far hides the engines' model 'big'"
    router.wait_for_output(warning)
    assert router.output.count("'a:absent' leads to") == 1
    assert router.served_by(CHAT, chat("hi", model="big")) == provider.url
    assert warning in run_kvroute("check", *arguments).stderr


@pytest.mark.parametrize(
    ("health", "models", "flags", "cause"),
    [
        (404, 404, [], "/health got status 404, and it lists no model"),
        (301, 301, [], "/health got status 301"),
        (200, 401, ["--api-key", "stale"], "it refuses --api-key with status 401"),
        (200, 200, [], "it lists no"),
        (200, 404, [], None),
        (401, 401, [], None),
    ],
)
def test_check_fails_for_an_engine_that_could_not_serve(
    engine, naming, health, models, flags, cause
):
    engine.routes["/health"] = reply_with(status=health)
    engine.routes["/v1/models"] = reply_with({"data": []}, status=models)
    result = run_kvroute("check", *naming(engine), *flags)
    assert result.returncode == (3 if cause else 0)
    assert f"{0 if cause else 1} of 1 engines answer" in result.stdout
    assert not cause or f"{engine.url} could not serve requests: {cause}" in result.stderr


def test_check_passes_an_engine_that_lists_its_model_but_has_no_health_route(engine, naming):
    engine.routes["/health"] = reply_with(status=404)
    assert run_kvroute("check", *naming(engine)).returncode == 0


def test_check_fails_for_an_engine_that_lists_only_other_models(engine):
    arguments = static_backends(engine)
    engine.models = ["other"]
    result = run_kvroute("check", *arguments)
    assert result.returncode == 3 and "lists none of its models" in result.stderr


def test_a_router_warns_of_an_engine_that_answers_only_404(engine, start_router, naming):
    engine.routes["/health"] = engine.routes["/v1/models"] = reply_with(status=404)
    start_router(naming(engine)).wait_for_output("answers 404 to both.*is the URL right")


def test_a_simulation_warns_that_it_keeps_only_the_last_policy():
    flags = ["simulate", "--workload", "no_reuse", "--requests", 20, "--policy", "random"]
    assert run_kvroute(*flags).stderr == ""
    assert "--policy is repeated" in run_kvroute(*flags, "--routing-logic=product").stderr
