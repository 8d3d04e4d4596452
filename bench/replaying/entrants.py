"""The flags with which a benchmark's user chooses the routers that take part."""

import argparse
import shlex
from collections.abc import Mapping

from proxies import KVROUTE, Proxy
from replaying.runs import Entrant


def add_entrant_arguments(parser: argparse.ArgumentParser, routers: Mapping[str, Proxy]) -> None:
    def replicas(text: str) -> int:
        if int(text) < 2:
            raise argparse.ArgumentTypeError("must be at least 2")
        return int(text)

    def router_flags(text: str) -> tuple[str, list[str]]:
        name, _, flags = text.partition("=")
        if name not in routers:
            names = ", ".join(routers)
            raise argparse.ArgumentTypeError(f"must start with one of {names}, and then =")
        return name, shlex.split(flags)

    add = parser.add_argument
    add("--routers", nargs="+", choices=routers, default=list(routers))
    add("--replicas", type=replicas, help="also this many kvroutes, with and without shared state")
    add(
        "--flags",
        type=router_flags,
        action="append",
        default=[],
        metavar="ROUTER='FLAGS'",
        help="more flags for that router, which override the benchmark's",
    )


def choose_entrants(arguments: argparse.Namespace, routers: Mapping[str, Proxy]) -> list[Entrant]:
    flagged = dict(routers)
    for name, flags in arguments.flags:
        flagged[name] = flagged[name].variant(name, *flags)

    entrants = [Entrant(flagged[name]) for name in arguments.routers]
    if arguments.replicas:
        ours = flagged[KVROUTE.name]
        entrants += [Entrant(ours, arguments.replicas, shares) for shares in (False, True)]
    return entrants
