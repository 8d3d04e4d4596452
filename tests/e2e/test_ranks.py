"""Each data-parallel rank of an engine is a target of its own."""

from collections import Counter

import pytest

from harness import (
    CHAT,
    answer,
    chat,
    encode,
    hold,
    prose,
    reply_with,
    run_kvroute,
    wait_until,
    worker_urls,
)
from harness.split import (
    MOONCAKE,
    MORIIO_READ,
    MORIIO_WRITE,
    NIXL,
    ORCHESTRATED,
    RANK_HEADER,
    SGLANG,
    over,
    prefilled,
    rank_of,
    ranked_metrics,
)

pytest_plugins = ["harness.split"]

SIZE = "--intra-node-data-parallel-size"


def accepts(ranks, script=answer):
    """Refuses any other rank, as vLLM does."""

    def checked(exchange):
        if rank_of(exchange) in ranks:
            script(exchange)
        else:
            complaint = f"data_parallel_rank {rank_of(exchange)} is out of range"
            exchange.reply({"error": {"message": complaint, "code": 400}}, 400)

    return checked


def shares(engine):
    return Counter(map(rank_of, engine.exchanges))


def send(router, count):
    for number in range(count):
        router.served_by(CHAT, chat(prose(number, 500)))


@pytest.fixture
def ranked(start_engine):
    """Starts an engine whose metrics show these ranks."""

    def start(ranks, **options):
        engine = start_engine(**options)
        engine.routes["/metrics"] = ranked_metrics(ranks)
        return engine

    return start


def test_the_flag_gives_every_engine_its_ranks(start_engines, start_router, naming):
    engines = start_engines(2)
    router = start_router([*naming(*engines), SIZE, 3], policy="roundrobin")
    send(router, 12)
    assert [shares(engine) for engine in engines] == [{0: 2, 1: 2, 2: 2}] * 2
    assert not any(probe.headers.get(RANK_HEADER) for probe in engines[0].probes["/health"])


def test_without_the_flag_each_engines_metrics_give_its_ranks(ranked, start_router):
    engines = [ranked([0]), ranked([0, 1]), ranked([0, 1, 2])]
    send(start_router(worker_urls(*engines), policy="roundrobin"), 6)
    assert list(map(shares, engines)) == [{None: 1}, {0: 1, 1: 1}, {0: 1, 1: 1, 2: 1}]


def test_a_size_of_one_leaves_the_choice_to_the_engine(ranked, start_router):
    engine = ranked([0, 1])
    router = start_router([*worker_urls(engine), SIZE, 1])
    send(router, 2)
    router.served_by(CHAT, chat("hello"), {RANK_HEADER: 1})
    assert list(map(rank_of, engine.exchanges)) == [None, None, 1]


def test_the_routers_rank_replaces_the_clients_and_the_body_is_as_sent(ranked, start_router):
    engine = ranked([0, 1])
    start_router(worker_urls(engine)).served_by(CHAT, chat("hello"), {RANK_HEADER.lower(): 9})
    exchange = engine.next_exchange()
    assert exchange.headers.values(RANK_HEADER) in (["0"], ["1"])
    assert exchange.body == encode(chat("hello"))


def test_each_rank_has_its_own_cache(ranked, start_router):
    engine = ranked(range(4))
    router = start_router(worker_urls(engine))
    homes = {}
    for number in (0, 1, 2, 3, 2, 2, 0, 3, 1):
        router.served_by(CHAT, chat(prose(number, 2000)))
        rank = rank_of(engine.next_exchange())
        assert homes.setdefault(number, rank) == rank
    assert sorted(homes.values()) == [0, 1, 2, 3]


def test_each_rank_has_its_own_load(ranked, start_router):
    engine = ranked([0, 1], script=hold)
    router = start_router(worker_urls(engine))
    router.begin(CHAT, chat(prose("long", 200_000)))
    busy = rank_of(engine.next_exchange())
    engine.script = answer
    send(router, 4)
    assert shares(engine) == {busy: 1, 1 - busy: 4}
    router.wait_for_metric("vllm:num_requests_running", 1, server=engine.url)


def test_other_clients_load_is_read_for_each_rank(engine, start_router):
    engine.routes["/metrics"] = ranked_metrics(range(3), running=[0, 2])
    send(start_router(worker_urls(engine)), 4)
    assert shares(engine) == {1: 4}


def test_ranks_follow_an_engine_that_comes_back_with_another_size(ranked, start_router):
    engine = ranked(range(4))
    router = start_router(worker_urls(engine), policy="roundrobin", engine_stats_interval="20ms")
    for ranks in (range(2), range(3)):
        engine.routes["/metrics"] = ranked_metrics(ranks)
        engine.wait_for_probes("/metrics", 3)

        def spread_over(ranks=ranks):
            send(router, 6)
            return {rank_of(exchange) for exchange in engine.exchanges[-6:]} == set(ranks)

        wait_until(spread_over, f"requests to spread over {ranks}")


@pytest.mark.parametrize("second", [range(4, 8), range(4)], ids=["global", "from zero"])
@pytest.mark.parametrize("flags", [[], [SIZE, 4]], ids=["learnt", "flag"])
def test_ranks_are_numbered_as_each_engines_metrics_do(second, flags, ranked, start_router):
    engines = [ranked(ranks, script=accepts(ranks)) for ranks in (range(4), second)]
    send(start_router([*worker_urls(*engines), *flags]), 8)
    assert list(map(shares, engines)) == [Counter(range(4)), Counter(second)]


def test_an_engine_that_refuses_its_metrics_numbers_is_counted_from_zero(ranked, start_router):
    engine = ranked(range(4, 8), script=accepts(range(4)))
    router = start_router(worker_urls(engine), engine_stats_interval="20ms")
    send(router, 4)
    engine.wait_for_probes("/metrics", 2)  # What was learnt outlasts the next scrape.
    for number in range(4):
        router.served_by(CHAT, chat(prose(("more", number), 500)))
    refused, *served = map(rank_of, engine.exchanges)
    assert refused in range(4, 8)
    assert len(served) == 8 and set(served) == set(range(4))


def test_any_other_refusal_of_a_rank_reaches_the_client(ranked, start_router):
    engine = ranked(range(4, 8), script=reply_with({"error": "the prompt is too long"}, 400))
    router = start_router(worker_urls(engine))
    assert router.post(CHAT, chat("hello")).json() == {"error": "the prompt is too long"}
    assert len(engine.exchanges) == 1

    engine.script = accepts([])
    response = router.post(CHAT, chat("hello"))
    assert response.status == 400 and b"data_parallel_rank" in response.body
    assert len(engine.exchanges) == 3
    router.wait_until_idle()


def test_engine_ranks_sets_the_numbers_outright(ranked, start_router):
    engines = [ranked([0], script=accepts(ranks)) for ranks in (range(4), range(4, 8))]
    arguments = [*worker_urls(*engines), SIZE, 4, "--engine-ranks", f"{engines[1].url}=4-7"]
    send(start_router(arguments), 8)
    assert list(map(shares, engines)) == [Counter(range(4)), Counter(range(4, 8))]


@pytest.mark.parametrize("numbers", ["", "=", "=3-1", "=a-b", "=0-99999"])
def test_a_bad_range_is_refused_at_start(numbers, engine):
    result = run_kvroute(*worker_urls(engine), "--port", 0, "--engine-ranks", engine.url + numbers)
    assert result.returncode != 0
    assert "--engine-ranks" in result.stderr


def test_a_role_takes_only_the_ranks_that_are_named(ranked, start_router):
    prefill, decode = ranked(range(4), script=prefilled), ranked(range(4))
    roles = ["--prefill", f"{prefill.url}@1", 9001, "--prefill", f"{prefill.url}/@3"]
    roles += ["--decode", f"{decode.url}@2"]
    send(start_router(["--vllm-pd-disaggregation", *roles], policy="round_robin"), 4)
    assert (shares(prefill), shares(decode)) == ({1: 2, 3: 2}, {2: 4})


@pytest.mark.parametrize("again", ["--prefill {}", "--decode {}", "--decode {}@1"])
def test_an_engine_with_a_named_rank_is_named_in_no_other_way(start_engines, again):
    first, second = start_engines(2)
    roles = ["--prefill", f"{first.url}@0", "--decode", second.url]
    again = again.format(first.url).split()
    result = run_kvroute("check", "--vllm-pd-disaggregation", *roles, *again)
    assert result.returncode == 1
    assert f"--prefill names a rank of {first.url}" in result.stderr


@over(NIXL, ORCHESTRATED)
def test_each_leg_of_a_split_request_has_its_own_rank(flow, start_fleet, route):
    fleet = start_fleet(flow, ranks=(2, 2))
    fleet.decode.routes["/metrics"] = ranked_metrics(range(4, 7))
    send(route(fleet), 6)
    assert shares(fleet.prefill) == {0: 3, 1: 3}
    assert shares(fleet.decode) == {4: 2, 5: 2, 6: 2}


def test_either_leg_is_counted_from_zero_if_its_engine_insists(start_fleet, route):
    fleet = start_fleet()
    for engine, script in ((fleet.prefill, prefilled), (fleet.decode, answer)):
        engine.routes["/metrics"] = ranked_metrics([2, 3])
        engine.script = accepts([0, 1], script)
    send(route(fleet), 4)
    assert [len(engine.exchanges) for engine in fleet.engines] == [5, 5]


def pairs(start_fleet, route, flow):
    """The legs of requests that between them use both ranks of the prefill engine."""
    fleet = start_fleet(flow, ranks=(2, 2))
    send(route(fleet, policy="roundrobin"), 2)
    return list(zip(fleet.prefill.exchanges, fleet.decode.exchanges, strict=True))


def test_mooncake_names_the_engine_id_of_the_prefills_rank(start_fleet, route):
    legs = pairs(start_fleet, route, MOONCAKE)
    assert {rank_of(prefill) for prefill, _ in legs} == {0, 1}
    for prefill, decode in legs:
        named = decode.json()["kv_transfer_params"]["remote_engine_id"]
        assert named == f"engine-{prefill.engine.port}-{rank_of(prefill)}"


@over(MORIIO_READ, MORIIO_WRITE)
def test_moriio_uses_every_rank_and_tells_each_leg_of_the_other(flow, start_fleet, route):
    fleet = start_fleet(flow, ranks=(2, 3))
    send(route(fleet, policy="roundrobin"), 6)
    assert list(map(shares, fleet.engines)) == [{0: 3, 1: 3}, {0: 2, 1: 2, 2: 2}]
    for _ in range(6):
        prefill, decode = fleet.next_legs()
        for leg, other, size in ((prefill, decode, 3), (decode, prefill, 2)):
            params = leg.json()["kv_transfer_params"]
            assert params["remote_dp_size"] == size
            assert params.get("remote_dp_rank") == (rank_of(other) if flow.together else None)


def test_sglang_is_given_its_ranks_in_the_body(start_fleet, route):
    legs = [[leg.json() for leg in pair] for pair in pairs(start_fleet, route, SGLANG)]
    for side in (0, 1):
        assert {pair[side]["routed_dp_rank"] for pair in legs} == {0, 1}
    for prefill, decode in legs:
        assert decode["disagg_prefill_dp_rank"] == prefill["routed_dp_rank"]
        assert "disagg_prefill_dp_rank" not in prefill
