"""Several models behind one address."""

import pytest

from harness import (
    CHAT,
    Part,
    assert_error,
    chat,
    hold,
    multipart,
    static_backends,
    wait_until,
    worker_urls,
)


def test_a_request_goes_only_to_engines_with_its_model(start_engine, start_router, naming, policy):
    red, blue, also_red = (start_engine(models=[name]) for name in ("red", "blue", "red"))
    router = start_router(naming(red, blue, also_red), policy=policy)
    served = {"red": set(), "blue": set()}
    for n in range(30):  # Enough for a policy that draws lots to reach both.
        for model, urls in served.items():
            urls.add(router.served_by(CHAT, chat(f"question {n}", model=model)))
    assert served == {"red": {red.url, also_red.url}, "blue": {blue.url}}


def test_the_model_list_merges_the_engines_own_cards(start_engine, start_router, naming):
    red, blue, also_red = (start_engine(models=[name]) for name in ("red", "blue", "red"))
    listing = start_router(naming(red, blue, also_red)).get("/v1/models").json()
    assert listing["object"] == "list"
    assert sorted(listing["data"], key=lambda card: card["id"]) == blue.cards() + red.cards()


def test_a_declared_model_is_listed_though_its_engine_has_no_card(engine, start_router):
    del engine.routes["/v1/models"]
    listing = start_router(static_backends(engine)).get("/v1/models").json()
    assert [(card["id"], card["object"]) for card in listing["data"]] == [
        (engine.models[0], "model")
    ]


def test_every_model_that_a_worker_lists_is_routed_to_it(start_engine, start_router):
    plain, tuned = start_engine(models=["base"]), start_engine(models=["base", "adapter"])
    router = start_router(worker_urls(plain, tuned), policy="roundrobin")
    assert {router.served_by(CHAT, chat("hi", model="adapter")) for _ in range(3)} == {tuned.url}


@pytest.mark.parametrize(
    "body",
    [
        '{"model": "red", "model": "blue"}',
        '{"model": "red", "m\\u006fdel": "blue"}',
        '{"model": "\\u0062lue"}',
        '{"metadata": {"model": "red"}, "model": "blue", "user": {"model": "red"}}',
        '{"prompt": "\\"model\\": \\"red\\"", "model": "blue"}',
    ],
)
def test_the_model_is_read_as_the_engine_would_read_it(start_engine, start_router, body):
    red, blue = start_engine(models=["red"]), start_engine(models=["blue"])
    router = start_router(static_backends(red, blue))
    assert router.served_by("/v1/completions", body) == blue.url


def test_static_backends_need_a_known_model(engine, start_router):
    router = start_router(static_backends(engine))
    assert_error(router.post(CHAT, {"messages": []}), 400, "model")
    assert_error(router.post(CHAT, {"model": 7, "messages": []}), 400, "model")
    assert_error(router.post(CHAT, chat("hi", model="mystery")), 404, "mystery")
    upload = Part("file", b"sound", "a.wav")
    path = "/v1/audio/transcriptions"
    assert_error(router.post(path, *multipart(upload)), 400, "model")
    assert_error(router.post(path, *multipart(upload, Part("model", "mystery"))), 404, "mystery")
    assert engine.exchanges == []


def test_workers_that_all_list_the_same_get_any_model_or_none(start_engines, start_router):
    router = start_router(worker_urls(*start_engines(2)))
    assert router.served_by(CHAT, {"messages": []})
    assert router.served_by(CHAT, chat("hi", model="mystery"))


def test_workers_that_differ_get_no_unlisted_model(start_engine, start_router):
    router = start_router(worker_urls(start_engine(models=["red"]), start_engine(models=["blue"])))
    assert_error(router.post(CHAT, chat("hi", model="mystery")), 404, "mystery")
    assert router.served_by(CHAT, {"messages": []})


def test_names_that_have_gone_make_room_even_under_an_open_request(start_engine, start_router):
    engine = start_engine(models=["oldest"], script=hold)
    others = [start_engine(models=[f"{i}-{n}" for n in range(512)]) for i in range(8)]
    others[0].models.pop()  # With the oldest, that is as many as a fleet can have.
    router = start_router(worker_urls(engine, *others), health_check_interval_secs=0.2)
    wait_until(lambda: len(router.get("/v1/models").json()["data"]) == 4096, "every listing")
    client = router.begin(CHAT, chat("hello", model="oldest"))
    exchange = engine.next_exchange()

    engine.models[:] = ["newest"]
    wait_until(lambda: b"newest" in router.get("/engines").body, "the new name")
    exchange.reply(b"{}")
    assert client.read_response().status == 200
    assert_error(router.post(CHAT, chat("hello", model="oldest")), 404, "oldest")
    wait_until(lambda: b"oldest" not in router.get("/metrics").body, "its series to go")
