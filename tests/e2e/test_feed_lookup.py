"""How what a feed reports is joined with the history of what was sent."""

from itertools import count

import pytest

from harness import CHAT, MODEL, answer, chat, hold, message, reply_with, wait_until, worker_urls
from harness.kv_events import COMPLETIONS, Publisher, removed, stored, tokens

HIT = "least_delay/primary/cache_hit"
PROMPT = tokens("prompt", 128)
WARNING = "no prompt has ever matched"


class Fleet:
    """A router before two engines, each of which has published one block of no interest."""

    def __init__(self, router, publishers):
        self.router, self.publishers = router, publishers
        self._numbers = count()
        for engine, publisher in publishers.items():
            publisher.wait_for_subscriber()
            self.publish(engine)

    def publish(self, engine, *events, blocks=0):
        """Publishes events that add `blocks`, and one more block to show when they are applied."""
        before = self.router.metrics().total("kvroute_feed_blocks", server=engine.url)
        self.publishers[engine].publish(*events, stored(tokens(next(self._numbers), 1)))
        self.router.wait_for_metric("kvroute_feed_blocks", before + blocks + 1, server=engine.url)

    def wait_until_settled(self, engine):
        """Waits out the half second for which history still counts after the feed has spoken."""
        age = "kvroute_feed_age_seconds"
        wait_until(lambda: self.router.metrics().total(age, server=engine.url) > 0.51, age)

    def send(self, body, path=COMPLETIONS):
        """The engine that serves token ids or a body, and whether that was for its cache."""
        body = {"model": MODEL, "prompt": body} if isinstance(body, list) else body
        hits = self.router.metrics().decisions()[HIT]
        url = self.router.served_by(path, body)
        hit = self.router.wait_until_idle().decisions()[HIT] > hits
        return next(engine for engine in self.publishers if engine.url == url), hit

    def other_than(self, engine):
        return next(other for other in self.publishers if other is not engine)


@pytest.fixture
def start_fleet(start_engines, start_router, cleanup):
    def start(**options):
        publishers = {engine: Publisher() for engine in start_engines(2)}
        arguments = [*worker_urls(*publishers), "--kv-event-source"]
        for engine, publisher in publishers.items():
            cleanup.callback(publisher.close)
            arguments.append(f"{engine.url}={publisher.endpoint}")
        return Fleet(start_router(arguments, **options), publishers)

    return start


def test_a_feed_finds_what_was_never_sent_through_this_router(start_fleet):
    fleet = start_fleet()
    first, second = fleet.publishers
    for n, (longer, shorter) in enumerate([(first, second), (first, second), (second, first)]):
        prompt = tokens(f"prompt {n}", 128)
        fleet.publish(shorter, stored(prompt[:512]), blocks=32)
        fleet.publish(longer, stored(prompt[:1024]), blocks=64)
        assert fleet.send(prompt) == (longer, True)
    assert fleet.router.metrics().total("kvroute_feed_lookups_total", outcome="match") == 3


def test_a_feed_supersedes_history(start_fleet):
    fleet = start_fleet()
    home, _ = fleet.send(PROMPT)
    other = fleet.other_than(home)
    fleet.publish(home, stored(PROMPT), removed(PROMPT))
    fleet.publish(other, stored(PROMPT[:512]), blocks=32)
    fleet.wait_until_settled(home)
    assert fleet.send(PROMPT) == (other, True)


def test_history_serves_a_prompt_that_the_feed_has_not_spoken_since(start_fleet):
    fleet = start_fleet()
    for engine in fleet.publishers:
        fleet.wait_until_settled(engine)
    home, _ = fleet.send(PROMPT)
    assert [fleet.send(PROMPT) for _ in range(3)] == [(home, True)] * 3
    assert fleet.router.metrics().total("kvroute_feed_lookups_total", outcome="miss") == 4


def test_history_serves_a_prompt_still_in_prefill_whatever_the_feed_says(start_fleet):
    fleet = start_fleet()
    for engine in fleet.publishers:
        engine.script = hold
    body = {"model": MODEL, "prompt": PROMPT, "stream": True}
    fleet.router.begin(COMPLETIONS, body)
    home = wait_until(lambda: next((e for e in fleet.publishers if e.exchanges), None), "a request")
    for engine in fleet.publishers:
        engine.script = answer

    fleet.publish(home)
    fleet.wait_until_settled(home)
    assert fleet.router.served_by(COMPLETIONS, body) == home.url
    assert fleet.router.metrics().decisions()[HIT] == 1


def test_history_serves_a_prompt_whose_tokens_cannot_be_had(start_fleet):
    fleet = start_fleet(token_wait=600)
    home, _ = fleet.send(chat("hello"), CHAT)
    fleet.publish(home)
    fleet.wait_until_settled(home)
    assert fleet.send(chat("hello"), CHAT) == (home, True)
    assert fleet.router.metrics().total("kvroute_token_sources_total", source="none") == 2


def test_a_late_answer_leads_the_next_turn_to_the_holder(start_fleet):
    def serve(exchange):
        (calls.append if exchange.path.endswith("/render") else answer)(exchange)

    calls = []
    fleet = start_fleet()
    for engine in fleet.publishers:
        engine.script = serve
    opening = "word " * len(PROMPT)
    home, _ = fleet.send(chat(opening), CHAT)
    wait_until(lambda: calls, "the call")[0].reply({"token_ids": PROMPT})
    fleet.router.wait_for_metric("kvroute_tokenizer_calls_total", 1, outcome="success")

    other = fleet.other_than(home)
    fleet.publish(home)
    fleet.publish(other, stored(PROMPT), blocks=128)
    fleet.wait_until_settled(home)
    assert fleet.send(chat(opening, message("assistant", "Yes."), "Go on."), CHAT) == (other, True)
    assert fleet.router.metrics().total("kvroute_token_sources_total", source="earlier_turn") == 1


def test_keys_that_never_match_bring_one_warning_and_history_is_trusted_again(start_fleet):
    fleet = start_fleet()
    home, _ = fleet.send(PROMPT)
    assert WARNING not in fleet.router.output
    for _ in range(20):
        fleet.send(PROMPT)
    line = fleet.router.wait_for_output(f".*{WARNING}.*")[0]
    assert all(
        f"--lmcache-{name}" in line for name in ("hash-algorithm", "chunk-size", "hash-seed")
    )

    fleet.publish(home)
    fleet.wait_until_settled(home)
    assert fleet.send(PROMPT) == (home, True)
    fleet.router.stop()
    assert fleet.router.output.count(WARNING) == 1


def test_misses_bring_no_warning_once_a_prompt_has_matched(start_fleet):
    fleet = start_fleet()
    fleet.publish(next(iter(fleet.publishers)), stored(PROMPT), blocks=128)
    fleet.send(PROMPT)
    for _ in range(20):
        fleet.send(tokens("unknown", 128))
    fleet.router.stop()
    assert WARNING not in fleet.router.output


def test_the_prediction_is_the_feeds_count(start_fleet):
    fleet = start_fleet()
    holder, _ = fleet.publishers
    usage = {"prompt_tokens": len(PROMPT), "prompt_tokens_details": {"cached_tokens": 1584}}
    holder.script = reply_with({"usage": usage})
    fleet.publish(holder, stored(PROMPT[:1600]), blocks=100)
    assert fleet.send(PROMPT) == (holder, True)
    metrics = fleet.router.metrics()
    assert metrics.total("kvroute_predicted_cached_tokens_total", server=holder.url) == 1600
    assert metrics.total("kvroute_cached_tokens_total", server=holder.url) == 1584


def test_unrelated_prompts_on_a_cold_cache_bring_no_warning(engine, start_engine, start_router):
    coordinator = start_engine(script=reply_with({"results": []}))
    router = start_router(
        worker_urls(engine), policy="kvaware", lmcache_coordinator_url=coordinator.url
    )
    for n in range(60):
        router.served_by("/v1/completions", {"model": MODEL, "prompt": [n, 1, 2]})
    router.stop()
    assert "no prompt has ever matched" not in router.output
