"""Where requests go, given what LMCache's workers have reported."""

import pytest

from harness import MODEL, reply_with, worker_urls
from harness.lmcache import (
    CHUNK,
    COMPLETIONS,
    DISK,
    OPTIONS,
    Worker,
    chunk_keys,
    completion,
    instance_settings,
    token_ids,
)

CHUNKS = 64
HITS = {
    "kvaware": "kvaware/primary/cache_hit",
    "loadaware": "loadaware/primary/load_aware",
    "least_delay": "least_delay/primary/cache_hit",
}


class Prompt:
    """A test sends each only once, so that the router's own history of it plays no part."""

    def __init__(self, seed):
        self.tokens = token_ids(seed, CHUNKS * CHUNK)
        self.keys = chunk_keys(self.tokens)


class Fleet:
    """Engines on addresses of their own, so that instances are mapped by IP."""

    def __init__(self, engines, router, policy, cleanup):
        self.engines, self.router, self.policy, self._cleanup = engines, router, policy, cleanup

    def register(self, engine, instance=None, **options):
        options.setdefault("ip", engine and engine.host)
        worker = Worker(self.router, instance or f"pod-{engine.host}", **options)
        self._cleanup.callback(worker.close)
        worker.register()
        return worker

    def route(self, prompt):
        """The engine that served the prompt, and the decision that sent it there."""
        before = self.router.metrics().decisions()
        url = self.router.served_by(COMPLETIONS, completion(prompt.tokens))
        [decision] = self.router.metrics().decisions() - before
        return next(engine for engine in self.engines if engine.url == url), decision

    def assert_hit(self, prompt, engine):
        assert self.route(prompt) == (engine, HITS[self.policy])

    def assert_miss(self, prompt, *reasons):
        _, decision = self.route(prompt)
        if self.policy == "least_delay":
            assert decision == "least_delay/primary/load_aware"
        else:
            assert decision in [f"{self.policy}/fallback/{reason}" for reason in reasons]


@pytest.fixture(params=HITS)
def policy(request):
    return request.param


@pytest.fixture
def start_fleet(start_engine, start_router, cleanup, policy):
    def start(models=(MODEL,) * 3, **options):
        engines = [
            start_engine(host=f"127.0.0.{number}", models=[model])
            for number, model in enumerate(models, 2)
        ]
        router = start_router(worker_urls(*engines), policy=policy, **OPTIONS, **options)
        return Fleet(engines, router, policy, cleanup)

    return start


def test_the_longest_unbroken_match_wins_in_any_order(start_fleet):
    fleet = start_fleet()
    workers = [fleet.register(engine) for engine in fleet.engines]
    for longest in range(3):
        for step in 1, 2:
            prompt = Prompt((longest, step))
            workers[(longest + step) % 3].admit(prompt.keys[:20])
            workers[(longest - step) % 3].admit(prompt.keys[:10] + prompt.keys[11:])
            workers[longest].admit(prompt.keys[:40])
            fleet.assert_hit(prompt, fleet.engines[longest])


@pytest.mark.parametrize("policy", ["kvaware"])
def test_the_threshold_judges_the_longest_match(start_fleet):
    fleet = start_fleet(kv_aware_threshold=4 * CHUNK)
    first, _, last = (fleet.register(engine) for engine in fleet.engines)

    enough, too_little = Prompt("enough"), Prompt("too little")
    first.admit(enough.keys[:1] + too_little.keys[:1])
    last.admit(enough.keys[:-4] + too_little.keys[:-5])
    fleet.assert_hit(enough, fleet.engines[2])
    fleet.assert_miss(too_little, "below_threshold")
    fleet.assert_miss(Prompt("unheard of"), "no_cache_match")


@pytest.mark.parametrize("fate", ["unknown", "unhealthy", "another model"])
def test_a_holder_that_cannot_serve_earns_nothing(start_fleet, fate):
    models = ["other" if fate == "another model" else MODEL, MODEL, MODEL]
    fleet = start_fleet(models, health_check_interval_secs=0.05, health_failure_threshold=1)
    lost, _, next_best = fleet.engines
    holder = fleet.register(None, "stranger", ip="127.0.0.99" if fate == "unknown" else lost.host)
    holder.heartbeat()

    shared, alone = Prompt("shared"), Prompt("alone")
    holder.admit(shared.keys + alone.keys)
    fleet.register(next_best).admit(shared.keys[:30])
    if fate == "unhealthy":
        lost.routes["/health"] = reply_with(status=503)
        fleet.router.wait_for_metric("vllm_router_worker_health", 0, worker=lost.url)

    fleet.assert_hit(shared, next_best)
    fleet.assert_miss(alone, "no_live_holder")


@pytest.mark.parametrize("successor", ["old", "new"])
def test_credit_ends_with_a_restart_at_the_same_url(start_fleet, successor):
    fleet = start_fleet()
    restarted, _, other = fleet.engines
    sent, shared, late, fresh = map(Prompt, range(4))
    old = fleet.register(restarted, "old")
    old.admit(sent.keys + shared.keys)
    fleet.register(other).admit(shared.keys[:30])
    fleet.assert_hit(sent, restarted)

    new = fleet.register(restarted, successor)
    fleet.assert_miss(sent, "no_cache_match", "no_live_holder")
    fleet.assert_hit(shared, other)
    if successor == "new":
        old.heartbeat()
        old.admit(late.keys)
        fleet.assert_miss(late, "no_live_holder")

    new.admit(fresh.keys)
    fleet.assert_hit(fresh, restarted)


def test_a_chunk_counts_only_while_every_rank_has_it(start_fleet):
    fleet = start_fleet()
    sharded, _, other = fleet.engines
    ranks = [fleet.register(sharded, rank=rank) for rank in range(2)]
    whole, partial, evicted = prompts = list(map(Prompt, range(3)))
    rival = fleet.register(other)
    for prompt in prompts:
        rival.admit(prompt.keys[:30])
        ranks[0].admit(prompt.keys)

    ranks[1].admit(whole.keys, DISK)
    ranks[1].admit(partial.keys[:10] + evicted.keys)
    ranks[0].evict(evicted.keys[10:11])
    fleet.assert_hit(whole, sharded)
    fleet.assert_hit(partial, other)
    fleet.assert_hit(evicted, other)


def test_a_setting_tells_apart_engines_on_one_address(start_engines, start_router, cleanup, policy):
    engines = start_engines(2)
    arguments = worker_urls(*engines) + instance_settings(a=engines[0], b=engines[1])
    fleet = Fleet(engines, start_router(arguments, policy=policy, **OPTIONS), policy, cleanup)
    for name, engine in ("b", engines[1]), ("a", engines[0]):
        prompt = Prompt(name)
        fleet.register(engine, name).admit(prompt.keys)
        fleet.assert_hit(prompt, engine)
