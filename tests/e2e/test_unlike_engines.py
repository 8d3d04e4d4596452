"""Engines that differ in their caches' tiers, their context lengths and their adapters."""

import random
from collections import defaultdict
from itertools import count

import pytest

from harness import CHAT, MODEL, answer, chat, hold, prose, reply_with, wait_until, worker_urls
from harness.engine import next_exchange

GPU = 'vllm:cache_config_info{engine="0",kv_cache_size_tokens="20000",kv_offloading_size="%s"} 1'
GPU_ALONE = GPU % "None"
OFFLOAD = (
    'vllm:kv_offload_config_info{engine="0",cpu_num_chunks="125000",'
    'cpu_kv_cache_size_tokens="2000000",tier="0:primary"} 1'
)
DISK = (
    'vllm:kv_offload_config_info{engine="0",cpu_num_chunks="",'
    'cpu_kv_cache_size_tokens="",tier="1:fs"} 1'
)
HICACHE = [
    f'sglang:{name}{{tp_rank="{rank}"}} {tokens}'
    for name, tokens in [("max_total_num_tokens", 20000), ("hicache_host_total_tokens", 60000)]
    for rank in (0, 1)
]
LMCACHE = [f'lmcache:local_cpu_hot_cache_count{{worker_id="{n}"}} 1000' for n in (0, 1)]
LMCACHE_EVICTS = 'lmcache:local_cpu_evict_count_total{worker_id="0"} 3'
TOO_LONG = {"error": {"message": "This model's maximum context length is 4096 tokens."}}


def show_metrics(engine, *lines):
    engine.routes["/metrics"] = reply_with("\n".join(lines) + "\n", content_type="text/plain")


def list_cards(engine, context=4096, adapters=(), owner="vllm"):
    cards = [{"id": MODEL, "owned_by": owner, "parent": None, "max_model_len": context}]
    cards += [{"id": name, "parent": MODEL, "max_model_len": None} for name in adapters]
    engine.routes["/v1/models"] = reply_with({"object": "list", "data": cards})


def sizes(router):
    fields = ("cache_tokens", "gpu_cache_tokens", "cache_size_source")
    engines = router.get("/kvroute/status").json()["engines"]
    return {engine["url"]: tuple(engine[field] for field in fields) for engine in engines}


def predicted_tokens(router):
    router.wait_until_idle()
    decision = router.get("/kvroute/decisions?limit=1").json()["decisions"][0]
    return decision["attempts"][0]["candidates"][0]["cached_tokens"]


def test_the_tiers_are_read_from_each_kind_of_engine(start_engines, start_router):
    cases = [
        ([GPU_ALONE], (20_000, 20_000, "scraped")),
        ([GPU % 64.0, OFFLOAD], (2_000_000, 20_000, "scraped")),
        ([GPU % 64.0], (500_000, 20_000, "assumed")),
        ([GPU_ALONE, OFFLOAD, DISK], (8_000_000, 20_000, "assumed")),
        (HICACHE, (60_000, 20_000, "scraped")),
        ([GPU_ALONE, *LMCACHE], (500_000, 20_000, "assumed")),
        ([GPU_ALONE, *LMCACHE, LMCACHE_EVICTS], (256_000, 20_000, "scraped")),
    ]
    engines = start_engines(len(cases))
    expected = {}
    for engine, (lines, size) in zip(engines, cases, strict=True):
        show_metrics(engine, *lines)
        expected[engine.url] = size
    router = start_router(worker_urls(*engines))
    wait_until(lambda: sizes(router) == expected, "every size to be read")


def test_the_flag_wins_over_the_metrics(start_engines, start_router):
    telling, silent = start_engines(2)
    show_metrics(telling, GPU_ALONE)
    silent.routes["/metrics"] = reply_with(status=404)
    router = start_router(worker_urls(telling, silent), engine_cache_tokens=10**6)
    expected = {telling.url: (10**6, 20_000, "given"), silent.url: (10**6, 10**6, "given")}
    wait_until(lambda: sizes(router) == expected, "the given size to hold")


def test_chats_that_were_offloaded_stay_on_their_engines(start_engines, start_router):
    engines = start_engines(4)
    for engine in engines:
        show_metrics(engine, GPU % 64.0, OFFLOAD)
    router = start_router(worker_urls(*engines))
    for engine in engines:
        router.wait_for_metric("kvroute_engine_cache_tokens", 2_000_000, server=engine.url)

    openings = [prose(n, 12_000) for n in range(81)]  # Three times what the GPUs hold.
    homes = {opening: router.served_by(CHAT, chat(opening)) for opening in openings}
    random.Random(1).shuffle(openings)
    assert {o: router.served_by(CHAT, chat(o, "Yes.", "Go on.")) for o in openings} == homes


@pytest.fixture
def short_and_long(start_engines):
    engines = start_engines(2)
    list_cards(engines[1], context=131_072)

    def refuse_what_is_too_long(exchange):
        if len(exchange.body) // 4 > 4096:
            exchange.reply(TOO_LONG, 400)
        else:
            answer(exchange)

    engines[0].script = refuse_what_is_too_long
    return engines


@pytest.mark.parametrize("policy", ["least_delay", "round_robin"])
def test_a_prompt_goes_where_it_fits(short_and_long, start_router, policy):
    short, long = short_and_long
    router = start_router(worker_urls(short, long), policy=policy)

    seeds = count()

    def engines_for(size):
        return {router.served_by(CHAT, chat(prose(next(seeds), size))) for _ in range(4)}

    assert engines_for(80_000) == {long.url}
    assert engines_for(800_000) == {long.url}  # Too long for either, by our estimate.
    assert policy == "round_robin" or not short.exchanges  # That policy does not read prompts.
    wait_until(lambda: short.url in engines_for(1000), "a short prompt to go to the short context")

    long.stop()
    short.script = answer
    assert engines_for(80_000) == {short.url}


def test_a_request_goes_where_its_reply_fits_too(short_and_long, start_router):
    short, long = short_and_long
    router = start_router(worker_urls(short, long))

    def engines_for(**limit):
        bodies = (chat(prose((*limit.items(), n), 4000), **limit) for n in range(4))
        return {router.served_by(CHAT, body) for body in bodies}

    for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
        assert engines_for(**{name: 4000}) == {long.url}
    assert engines_for(sampling_params={"max_new_tokens": 4000}) == {long.url}
    assert short.url in engines_for(max_tokens=1000)
    assert short.url in engines_for(max_tokens=10**6)


def test_a_prompt_that_proves_too_long_moves_to_a_longer_context(short_and_long, start_router):
    short, long = short_and_long
    short.script = reply_with(TOO_LONG, 400)  # The text has more tokens than its size suggests.
    router = start_router(worker_urls(short, long))
    for n in range(4):
        assert router.served_by(CHAT, chat(prose(n, 8000))) == long.url
    assert short.exchanges

    long.script = reply_with(TOO_LONG, 400)
    reply = router.post(CHAT, chat(prose(4, 8000)))
    assert (reply.status, reply.json()) == (400, TOO_LONG)


@pytest.mark.parametrize("status", [400, 429, 500])
def test_a_prompt_that_is_turned_away_earns_nothing(engine, start_router, status):
    router = start_router(worker_urls(engine))
    prompt = chat(prose(1, 4000))
    engine.script = reply_with({"error": {"message": "No."}}, status)
    assert router.post(CHAT, prompt).status == status

    engine.script = answer
    router.served_by(CHAT, prompt)
    assert predicted_tokens(router) == 0
    router.served_by(CHAT, prompt)
    assert predicted_tokens(router) > 0


@pytest.mark.parametrize("order", ["grouped", "in turn", "shuffled"])
def test_adapters_are_kept_within_the_engines_slots(start_engines, start_router, order):
    adapters = [f"adapter-{n}" for n in range(8)]
    engines = start_engines(4)
    for engine in engines:
        engine.script = hold
        list_cards(engine, adapters=adapters)
        labels = 'max_lora="2",running_lora_adapters="",waiting_lora_adapters=""'
        show_metrics(engine, GPU_ALONE, f"vllm:lora_requests_info{{{labels}}} 1.7e9")
    router = start_router(worker_urls(*engines))
    for engine in engines:
        router.wait_for_metric("kvroute_engine_cache_tokens", 20_000, server=engine.url)

    wanted = sorted(adapters * 4) if order == "grouped" else adapters * 4
    if order == "shuffled":
        random.Random(1).shuffle(wanted)
    clients, running = [], defaultdict(set)
    for n, adapter in enumerate(wanted):
        clients.append(router.begin(CHAT, chat(prose(n, 4000), model=adapter, stream=True)))
        running[next_exchange(engines).engine].add(adapter)
    assert max(map(len, running.values())) <= 3
    for client in clients:
        client.close()


def test_each_of_sglangs_names_for_an_adapter_finds_its_engine(start_engines, start_router):
    plain, tuned = start_engines(2)
    list_cards(tuned, adapters=["sql"], owner="sglang")
    router = start_router(worker_urls(plain, tuned))
    namings = [
        {"model": "sql"},
        {"model": f"{MODEL}:sql"},
        {"model": f"{MODEL}: sql", "lora_path": "other"},
        {"lora_path": "sql"},
        {"lora_path": [None, "sql"]},
    ]
    for n, naming in enumerate(namings * 2):
        body = chat(prose(n, 400), **naming)
        assert router.served_by(CHAT, body) == tuned.url, naming
        assert tuned.exchanges[-1].json() == body
    assert router.served_by("/generate", {"text": "Hello", "lora_path": "sql"}) == tuned.url

    # The engine judges an adapter that none lists, since it may have been loaded just now.
    assert router.post(CHAT, chat("Hello", model=f"{MODEL}:new")).status == 200
    assert router.post(CHAT, chat("Hello", model="unknown:new")).status == 404


def test_an_unknown_model_with_a_colon_is_not_answered_by_another(start_engines, start_router):
    engine, other = start_engines(2)
    list_cards(engine, owner="llamacpp")  # This engine would answer to any name.
    other.routes["/v1/models"] = reply_with({"object": "list", "data": [{"id": "other"}]})
    router = start_router(worker_urls(engine, other))
    assert router.post(CHAT, chat("Hello", model=f"{MODEL}:70b")).status == 404
    assert not engine.exchanges
