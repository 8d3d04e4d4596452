"""production-stack's health checks, which send real requests."""

import io
import wave

import pytest

from harness import CHAT, answer, chat, reply_with, run_kvroute, static_backends, wait_until


def checks(types):
    return {
        "static_backend_health_checks": True,
        "static_model_types": types,
        "static_backend_health_check_interval": 0.02,
    }


@pytest.mark.parametrize(
    ("kind", "path", "member"),
    [
        ("chat", CHAT, "messages"),
        ("messages", "/v1/messages", "messages"),
        ("completion", "/v1/completions", "prompt"),
        ("embeddings", "/v1/embeddings", "input"),
        ("rerank", "/v1/rerank", "documents"),
        ("score", "/v1/score", "text_2"),
        ("vision", CHAT, "messages"),
    ],
)
def test_each_kind_gets_its_own_request(engine, start_router, kind, path, member):
    start_router(static_backends(engine), api_key="sk-engines", **checks(kind))
    probe = engine.next_exchange()
    assert (probe.path, probe.json()["model"]) == (path, engine.models[0])
    assert member in probe.json()
    assert probe.headers.get("authorization") == "Bearer sk-engines"


def test_a_transcription_probe_carries_a_playable_sound(engine, start_router):
    start_router(static_backends(engine), **checks("transcription"))
    body = engine.next_exchange().body
    with wave.open(io.BytesIO(body[body.index(b"RIFF") :])) as sound:
        assert (sound.getframerate(), sound.getnframes(), sound.getsampwidth()) == (16000, 1600, 2)


def test_one_failing_model_is_taken_off_its_engine_until_it_works(start_engine, start_router):
    def fail_one(exchange):
        if exchange.json()["model"] == "sick":
            exchange.reply(b"{}", 500)
        else:
            answer(exchange)

    engine = start_engine(models=["sick", "well"], script=fail_one)
    names = ["--static-backends", f"{engine.url},{engine.url}", "--static-models", "sick,well"]
    router = start_router(names, **checks("chat,chat"))

    router.wait_for_output("fails requests for sick")
    wait_until(lambda: b"sick" not in router.get("/v1/models").body, "the model to be unlisted")
    assert router.post(CHAT, chat("hello", model="sick")).status == 503
    router.served_by(CHAT, chat("hello", model="well"))

    engine.script = answer
    wait_until(lambda: router.post(CHAT, chat("hello", model="sick")).status == 200, "its return")


def test_an_engine_that_fails_all_its_models_is_no_healthy_pod(start_engine, start_router):
    sick, well = start_engine(script=reply_with(status=500)), start_engine()
    router = start_router(static_backends(sick, well), **checks("chat,chat"))

    def healthy_pods():
        metrics = router.metrics()
        return [metrics.value("vllm:healthy_pods_total", server=e.url) for e in (sick, well)]

    wait_until(lambda: healthy_pods() == [0, 1], "the failing engine to be left out")
    sick.script = answer
    wait_until(lambda: healthy_pods() == [1, 1], "its return")


@pytest.mark.parametrize("types", ["chat,chat", "poetry"])
def test_bad_model_types_stop_the_start(engine, types):
    flags = ["--static-backend-health-checks", "--static-model-types", types]
    result = run_kvroute(*static_backends(engine), "--host", "127.0.0.1", "--port", 0, *flags)
    assert result.returncode == 1
    assert "--static-model-types" in result.stderr
