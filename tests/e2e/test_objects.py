"""Whatever one engine holds is found there. test_stored_responses.py has the search's failures."""

import json
import uuid

import pytest

from harness import CHAT, MODEL, Part, assert_error, chat, multipart, worker_urls
from harness.management import engine_id

VOICES = "/v1/audio/voices"
SPEECH = "/v1/audio/speech"
ROLLOUTS = "/v1/realtime/sessions"

# Where each is created, the member of the reply that has its id, and the requests that name it.
JOBS = [
    (
        "/v1/videos",
        "id",
        ["GET /v1/videos/{}", "GET /v1/videos/{}/content", "DELETE /v1/videos/{}"],
    ),
    ("/v1/meshes", "id", ["GET /v1/meshes/{}", "GET /v1/meshes/{}/content"]),
    ("/v1/images/generations", "id", ["GET /v1/images/{}/content?variant=1"]),
    (ROLLOUTS, "session_id", [f"POST {ROLLOUTS}/{{}}/step", f"POST {ROLLOUTS}/{{}}/close"]),
]


class Jobs:
    """A script that keeps the status with which each id is shown."""

    def __init__(self):
        self.statuses = {}

    def __call__(self, exchange):
        for path, member, _ in JOBS:
            if exchange.path == path:
                name = uuid.uuid4().hex
                self.statuses[name] = 200
                # vLLM-Omni puts the client's prompt before the id.
                return exchange.reply({"prompt": 'say "id": "x"', member: name})
        known = [self.statuses[part] for part in exchange.path.split("/") if part in self.statuses]
        return exchange.reply({}, known[0] if known else 404)


class Voices:
    """A script with vLLM-Omni's replies, in which names are matched in any case."""

    def __init__(self):
        self.uploaded = {}

    def __call__(self, exchange):
        if exchange.path == VOICES and exchange.method == "GET":
            uploaded = [{"name": name} for name in self.uploaded.values()]
            return exchange.reply({"voices": ["ryan", *self.uploaded], "uploaded_voices": uploaded})
        if exchange.path == VOICES:
            self.uploaded["my voice"] = "My Voice"
            return exchange.reply({"success": True, "voice": {"name": "My Voice"}})
        return exchange.reply({})


def open_session(exchange):
    """SGLang answers with the bare id."""
    name = exchange.json().get("session_id") or uuid.uuid4().hex
    exchange.reply(json.dumps(name), content_type="application/json")


def server_of(response, status=200):
    assert response.status == status, response.body
    return response.headers.get("x-engine")


@pytest.fixture
def start_replicas(start_engine, start_router):
    def start(make_script):
        engines = [start_engine(script=make_script()) for _ in range(3)]
        routers = [start_router(worker_urls(*engines), policy="roundrobin") for _ in range(2)]
        return engines, *routers

    return start


def test_jobs_are_found_through_any_replica(start_replicas):
    engines, first, second = start_replicas(Jobs)
    for path, member, follow_ups in JOBS:
        for follow_up in follow_ups * 2:
            created = first.post(path, {"model": MODEL, "prompt": "a cat"})
            name = created.json()[member]
            method, target = follow_up.format(name).split()
            assert server_of(first.request(method, target)) == server_of(created)
            assert sum(name in e.target for engine in engines for e in engine.exchanges) == 1
            assert server_of(second.request(method, target)) == server_of(created)


def test_a_job_that_shows_as_an_error_is_found_and_is_no_fault_of_its_engine(start_replicas):
    engines, router, _ = start_replicas(Jobs)
    holder = engines[1]
    for target, status in [
        ("/v1/videos/job", 500),
        ("/v1/videos/job", 400),
        ("/v1/images/job/content", 400),
        (f"{ROLLOUTS}/job/status", 410),
    ]:
        holder.script.statuses["job"] = status
        for _ in range(12):
            assert server_of(router.get(target), status) == holder.url

    served = {server_of(router.post("/v1/videos", {"prompt": "a cat"})) for _ in engines}
    assert holder.url in served


def test_an_uploaded_voice_is_found_and_a_common_one_is_spread(start_replicas, start_router):
    engines, first, second = start_replicas(Voices)
    form, headers = multipart(Part("name", b"My Voice"), Part("consent", b"1"))
    holder = server_of(first.post(VOICES, form, headers))

    def speakers(router, **fields):
        body = {"model": MODEL, "input": "hello", **fields}
        return {server_of(router.post(SPEECH, body)) for _ in engines}

    everyone = {engine.url for engine in engines}
    for router in first, second:
        assert speakers(router, voice="my VOICE") == {holder}
        assert speakers(router, voice={"id": "My Voice"}) == {holder}
        assert speakers(router, speaker="My Voice") == {holder}
        assert server_of(router.post(VOICES, form, headers)) == holder
        assert server_of(router.request("DELETE", f"{VOICES}/My%20Voice")) == holder
        assert speakers(router, voice="Ryan") == speakers(router, voice="alloy") == everyone

    for engine in engines:
        engine.script.uploaded["shared"] = "shared"
    assert speakers(first, voice="shared") == everyone


def test_sessions_are_found_through_any_replica_without_asking(start_replicas):
    engines, first, second = start_replicas(lambda: open_session)
    holders = set()
    for number in range(40):
        named = {"session_id": f"mine/{number}"} if number % 2 else {}
        opened = first.post("/open_session", {"capacity_of_str_len": 9} | named)
        name, holder = opened.json(), server_of(opened)
        holders.add(holder)
        for router in first, second:
            for target, body in [
                ("/generate", {"text": "a", "session_params": {"id": name}}),
                (CHAT, chat("a", session_params={"id": name})),
                ("/close_session", {"session_id": name}),
            ]:
                assert router.served_by(target, body) == holder
    assert len(holders) == 3

    for engine in engines:
        opened = first.post(f"/open_session?id={engine_id(engine)}", {})
        assert second.served_by("/close_session", {"session_id": opened.json()}) == engine.url
    assert len({first.served_by(CHAT, chat("a", session_id="a hint")) for _ in engines}) == 3


def test_a_session_stays_where_it_began_when_engines_join(start_engines, start_router):
    engine, *later = start_engines(3)
    router = start_router(worker_urls(engine))
    bodies = [{"input": {"observation": {"session_id": f"arm/{n}"}}} for n in range(12)]
    for body in bodies:
        router.served_by("/v1/actions/generations", body)
    for other in later:
        assert router.post(f"/add_worker?url={other.url}", None).status == 200

    for number, body in enumerate(bodies):
        assert router.served_by("/v1/actions/generations", body) == engine.url
        released = router.request("DELETE", f"/v1/actions/sessions/arm/{number}")
        assert server_of(released) == engine.url


def test_a_list_of_everyones_objects_needs_the_operators_consent(engine, start_router):
    router = start_router(worker_urls(engine), pass_through="/v1/meshes")
    for target in "/v1/videos", "/v1/videos/?limit=1", "/v1/%76ideos", VOICES:
        assert_error(router.get(target), 403, "other clients")
    assert engine.exchanges == []
    assert server_of(router.get("/v1/meshes")) == engine.url
