"""What one tenant has stored does not exist for another."""

import json
import re

import pytest

from harness import MODEL, assert_error, hold, worker_urls
from harness.responses import RESPONSES, Store
from harness.tenants import key_of, listing

pytest_plugins = ["harness.tenants"]

TENANTS = listing(ann={}, bob={})


def create(router, name, **fields):
    return router.post(RESPONSES, {"model": MODEL, "input": "hi", **fields}, key_of(name))


def id_in(response):
    assert response.status == 200, response
    (name,) = set(re.findall(r'"id": ?"((?:resp|kvs)_\w+)"', response.body.decode()))
    return name


def uses(router, name, stored):
    """The status of each way of using a stored response. The last deletes it."""
    path, key = f"{RESPONSES}/{stored}", key_of(name)
    return [
        router.get(path, key).status,
        router.get(f"{path}/input_items?limit=1", key).status,
        router.post(f"{path}/cancel", b"", key).status,
        create(router, name, previous_response_id=stored).status,
        router.request("DELETE", path, None, key).status,
    ]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("takes_ids", [True, False], ids=["tagged", "sealed"])
def test_only_its_owner_finds_a_response(start_engine, serve_tenants, takes_ids, stream):
    engines = [start_engine(script=Store(takes_ids)) for _ in range(2)]
    flags = {"client_api_keys": "sk-plain"}
    one, other = (serve_tenants(TENANTS, worker_urls(*engines), **flags) for _ in range(2))
    stored = id_in(create(one, "ann", stream=stream))

    for router in one, other:
        assert uses(router, "bob", stored) == uses(router, "plain", stored) == [404] * 5
    assert sum(len(engine.exchanges) for engine in engines) == 1

    # No part of the id is one that the engine knows.
    (known,) = (name for engine in engines for name in engine.script.responses)
    assert known == stored if takes_ids else known.removeprefix("resp_") not in stored

    assert id_in(other.get(f"{RESPONSES}/{stored}", key_of("ann"))) == stored
    later = create(other, "ann", previous_response_id=stored).json()
    assert later["previous_response_id"] == stored
    assert_error(one.get(f"{RESPONSES}/{later['id']}", key_of("bob")), 404)
    assert uses(other, "ann", stored) == [200] * 5


def test_an_untagged_response_stays_readable(engine, serve_tenants):
    router = serve_tenants(TENANTS, client_api_keys="sk-plain")
    engine.script = Store()
    assert uses(router, "bob", id_in(create(router, "plain"))) == [200] * 5


def test_nobody_can_overwrite_or_misspell_their_way_to_a_response(engine, serve_tenants):
    router = serve_tenants(TENANTS, client_api_keys="sk-plain")
    engine.script = Store()
    stored = id_in(create(router, "ann", request_id="resp_mine"))
    assert stored.startswith("resp_mine") and id_in(create(router, "bob", request_id="resp_mine"))
    assert len(engine.script.responses) == 2

    for name in "bob", "plain":
        assert_error(create(router, name, request_id=stored), 400, "tag")
    escaped = "".join(f"%{byte:02x}" for byte in stored.encode())
    for path in escaped, f"{stored}/", f"x/../{stored}":
        assert_error(router.get(f"{RESPONSES}/{path}", key_of("bob")), 404, "no stored response")


def test_a_videos_id_is_sealed_wherever_the_reply_is_cut(engine, serve_tenants):
    router = serve_tenants(TENANTS, tenant_secret="one")
    engine.script = hold
    video = {"id": "7", "pad": "7" * 700, "url": "/v1/videos/7/content", "seconds": 7}
    client = router.begin("/v1/videos", {"model": MODEL, "prompt": "a cat"}, key_of("ann"))
    exchange = engine.next_exchange()
    exchange.start_stream(content_type="application/json")
    exchange.finish(*(bytes([byte]) for byte in json.dumps(video).encode()))

    seen = client.read_head().json()
    url = f"/v1/videos/{seen['id']}/content"
    assert seen["id"] != "7" and seen == video | {"id": seen["id"], "url": url}

    engine.script = lambda exchange: exchange.reply(exchange.target, content_type="video/mp4")
    assert router.get(f"{url}?a=1", key_of("ann")).body == b"/v1/videos/7/content?a=1"
    assert_error(router.get(url, key_of("bob")), 404)
    assert_error(serve_tenants(TENANTS, tenant_secret="other").get(url, key_of("ann")), 404)
