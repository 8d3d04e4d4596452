"""Asking a router about its engines, and changing them."""

import uuid
from urllib.parse import quote


def engine_id(engine):
    """The id that `/engines` gives an engine that is named by its URL."""
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, engine.url))


def worker_path(url):
    return "/workers/" + quote(url, safe="")


def command(router, target):
    """Sends a POST with no body, which must succeed."""
    response = router.post(target, None)
    assert response.status == 200, response
    return response


def let_sleep(engine):
    """Gives the engine vLLM's sleep routes."""
    dormant = set()
    usual = engine.script

    def script(exchange):
        if exchange.path == "/sleep":
            dormant.update(["weights", "kv_cache"])
        elif exchange.path == "/wake_up":
            tags = {tag for tag in dormant if f"tags={tag}" in exchange.target}
            dormant.difference_update(tags or set(dormant))
        else:
            return usual(exchange)
        return exchange.reply()

    engine.script = script
    engine.routes["/is_sleeping"] = lambda probe: probe.reply({"is_sleeping": bool(dormant)})
    return engine
