"""Plays coding agents in a closed loop, through real routers, to simulated engines.

There are more agents than the caches hold. Prints Markdown: turns a second, hit rate and time to
first token (TTFT), beside the simulator's for the same conversations. The routers run at the same
time, each before engines of its own. A failed request fails the run; a missed goal is only marked.
"""

from contextlib import ExitStack

from looping.arguments import parse_arguments
from looping.report import render
from looping.runs import play
from processes import run_benchmark


def run() -> str:
    setting, entrants = parse_arguments(__doc__)
    with ExitStack() as cleanup:
        fleets = {entrant: setting.engines.serve(setting.build, cleanup) for entrant in entrants}
        runs = play(setting, fleets)
    return render(setting, "simulated engines", runs)


if __name__ == "__main__":
    run_benchmark(run)
