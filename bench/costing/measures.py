"""What is measured, with kvroute's goals. Each function starts what it needs, and ends it."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from costing.figures import BETTER_PEER, Figure, Goal
from costing.rig import KIB, Load, Rig
from launch import Fleet, Instance
from processes import resident_bytes
from proxies import KVROUTE, KVROUTE_SPLIT, NGINX, Proxy, kvroute_with_tenants

DIRECT = "no proxy"
BASELINE = "baseline"

# The most that a request may cost, as a multiple of nginx's cost.
SIZE_GOALS = {KIB: 1.0, 32 * KIB: 1.3, 512 * KIB: 1.7}
REQUEST_LOADS = {
    f"{size // KIB}KiB-{'growing' if grow else 'new'}": Load(size, grow=grow)
    for size in SIZE_GOALS
    for grow in (False, True)
}
STREAMS = Load(KIB, connections=500, chats=500, max_tokens=80, stream=True)
SMALL_STREAMS = Load(KIB, connections=32, chats=32, max_tokens=32, stream=True)
UPLOADS = Load(50 * KIB * KIB, connections=1)

MEET_TENANTS = Load(KIB, chats=40_000)  # A tenant's first request allocates its counts.

HELD_STREAMS = 300
WARMING_STREAMS = 128  # Enough to spread the prompt over every engine, and so fill in its history.
HELD_PROMPT_SIZES = (KIB, 32 * KIB)


def cpu_samples(
    rig: Rig, title: str, instances: list[Instance], load: Load
) -> dict[str, list[float]]:
    measures = {each.name: partial(rig.cpu_time_us, each, load) for each in instances}
    return rig.interleave(title, measures)


def request_title(name: str) -> str:
    return f"CPU for each request, {name.replace('KiB-', ' KiB, ')}"


def request_cpu(rig: Rig, instances: list[Instance], name: str) -> Figure:
    load = REQUEST_LOADS[name]
    goals = (
        Goal(SIZE_GOALS[load.body_bytes], NGINX.name),
        Goal(1.1, BASELINE),
        Goal(0.5, BETTER_PEER),
    )
    samples = cpu_samples(rig, name, instances, rig.timed(load))
    return Figure(request_title(name), "µs", samples, goals)


def event_cpu(rig: Rig, instances: list[Instance]) -> Figure:
    samples = cpu_samples(rig, "events", instances, STREAMS)
    return Figure("CPU for each event, 500 streams", "µs", samples, (Goal(0.9, NGINX.name),))


def direct(fleet: Fleet) -> Instance:
    return Instance(DIRECT, version="", pid=0, port=fleet.ports[0])


def added_latency(rig: Rig, instances: list[Instance], fleet: Fleet) -> Iterator[Figure]:
    load = rig.timed(Load(32 * KIB, connections=1))
    measures = {each.name: partial(rig.send, each, load) for each in (*instances, direct(fleet))}
    results = rig.interleave("latency", measures)
    floors = results.pop(DIRECT)
    for quantile in ("p50", "p99"):
        key = f"{quantile}_us"
        samples = {
            name: [own[key] - floor[key] for own, floor in zip(rounds, floors, strict=True)]
            for name, rounds in results.items()
        }
        yield Figure(f"Added latency, 32 KiB, {quantile}", "µs", samples, (Goal(1.3, NGINX.name),))


def gap_growth_ms(rig: Rig, proxy: Proxy, fleet: Fleet) -> float:
    """In a new process, so that no other round meets the remains of these bodies."""
    with ExitStack() as cleanup:
        instance = direct(fleet) if proxy.name == DIRECT else rig.start(proxy, fleet, cleanup)
        quiet = rig.send(instance, SMALL_STREAMS)
        with rig.sending(instance, UPLOADS):
            disturbed = rig.send(instance, SMALL_STREAMS)
    return (disturbed["p99_us"] - quiet["p99_us"]) / 1000


def gaps(rig: Rig) -> Iterator[Figure]:
    with ExitStack() as cleanup:
        fleet = rig.start_engines(cleanup)
        proxies = (*rig.proxies, KVROUTE.variant(DIRECT))
        measures = {proxy.name: partial(gap_growth_ms, rig, proxy, fleet) for proxy in proxies}
        samples = rig.interleave("gaps", measures)
    yield Figure(
        "Growth of streams' p99 gap beside 50 MiB bodies", "ms", samples, (Goal(10),), None
    )


def memory_kib(rig: Rig, proxy: Proxy, fleet: Fleet) -> list[float]:
    """When idle, and then for each stream of each size. A new process has no freed memory."""
    with ExitStack() as cleanup:
        instance = rig.start(proxy, fleet, cleanup)
        found = [resident_bytes(instance.pid) / KIB]

        def hold(size: int, count: int) -> int:
            cleanup.enter_context(rig.sending(instance, Load(size, count, hold=True)))
            return resident_bytes(instance.pid)

        # What the first streams of a size touch is not what each further one costs.
        before = [hold(size, WARMING_STREAMS) for size in HELD_PROMPT_SIZES][-1]
        for size in HELD_PROMPT_SIZES:
            after = hold(size, HELD_STREAMS)
            found.append((after - before) / HELD_STREAMS / KIB)
            before = after
    return found


def memory(rig: Rig) -> Iterator[Figure]:
    keeping_nothing = KVROUTE.variant("kvroute, no continuation", "--disable-stream-continuation")
    proxies = [*rig.proxies, keeping_nothing]
    with ExitStack() as cleanup:
        fleet = rig.start_engines(cleanup)
        measures = {proxy.name: partial(memory_kib, rig, proxy, fleet) for proxy in proxies}
        results = rig.interleave("memory", measures)

    def column(position: int, divisor: int = 1) -> dict[str, list[float]]:
        return {name: [row[position] / divisor for row in rows] for name, rows in results.items()}

    yield Figure("Idle resident memory", "MiB", column(0, KIB), (Goal(15),))
    for position, size in enumerate(HELD_PROMPT_SIZES, start=1):
        title = f"Memory for each open stream, {size // KIB} KiB prompt"
        goals = Goal(8 + size / KIB), Goal(8, subject=keeping_nothing.name)
        yield Figure(title, "KiB", column(position), goals)


def pair_cpu(
    rig: Rig, subject: Instance, base: Instance, limit: float, *loads: str
) -> Iterator[Figure]:
    goals = (Goal(limit, base.name, subject.name),)
    for name in loads:
        samples = cpu_samples(rig, name, [subject, base], rig.timed(REQUEST_LOADS[name]))
        yield Figure(request_title(name), "µs", samples, goals, base.name)


def many_engines(rig: Rig) -> Iterator[Figure]:
    with ExitStack() as cleanup:
        many, few = (
            rig.start_full(
                KVROUTE.variant(f"kvroute, {count:,} engines"),
                rig.start_engines(cleanup, count),
                cleanup,
            )
            for count in (1000, 8)
        )
        yield from pair_cpu(rig, many, few, 1.5, "32KiB-new", "32KiB-growing")


def many_tenants(rig: Rig) -> Iterator[Figure]:
    """Each request is from any of the tenants, so their state is mostly out of the CPU's caches."""
    with ExitStack() as cleanup:
        fleet = rig.start_engines(cleanup)
        instances = {
            count: rig.start_full(kvroute_with_tenants(count), fleet, cleanup)
            for count in (10_000, 1)
        }
        for count, instance in instances.items():
            rig.send(instance, replace(MEET_TENANTS, keys=count))

        many, one = (instance.name for instance in instances.values())
        for name in "1KiB-new", "32KiB-new":
            load = rig.timed(REQUEST_LOADS[name])
            measures = {
                instance.name: partial(rig.cpu_time_us, instance, replace(load, keys=count))
                for count, instance in instances.items()
            }
            samples = rig.interleave(name, measures)
            yield Figure(request_title(name), "µs", samples, (Goal(1.1, one, many),), one)


def variant_cpu(
    rig: Rig, subject: Proxy, base: Proxy, limit: float, *loads: str
) -> Iterator[Figure]:
    with ExitStack() as cleanup:
        fleet = rig.start_engines(cleanup)
        one, other = (rig.start_full(proxy, fleet, cleanup) for proxy in (subject, base))
        yield from pair_cpu(rig, one, other, limit, *loads)


def observability(rig: Rig) -> Iterator[Figure]:
    bare = KVROUTE.variant("kvroute --recent-decisions 0", "--recent-decisions", "0")
    return variant_cpu(rig, KVROUTE, bare, 1.05, "1KiB-new", "32KiB-new")


def split(rig: Rig) -> Iterator[Figure]:
    return variant_cpu(rig, KVROUTE_SPLIT, KVROUTE, 2.2, "32KiB-new")
