"""Draws the scores as an SVG picture: a panel of bars for each figure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from proxies import KVROUTE
from replaying.runs import Run, Score
from svg import OTHERS, OURS, SIMULATED, picture, text

LABEL_WIDTH = 270
PANEL_WIDTH = 210
BAR_WIDTH_MAX = 145
ROW_HEIGHT = 24
TOP = 64
LEGEND = (
    "Times are those spent in engines. The pale part adds the time on the way, scaled up alike."
)

PANELS: list[tuple[str, Callable[[Score], float], str]] = [
    ("Hit rate", lambda score: score.hit_rate, "{:.1%}"),
    ("Mean time to first token", lambda score: score.mean_s, "{:.2f} s"),
    ("p90 time to first token", lambda score: score.p90_s, "{:.2f} s"),
]


@dataclass(frozen=True)
class Row:
    label: str
    colour: str
    in_engines: Score
    at_client: Score


def bar(x: float, y: float, width: float, colour: str, opacity: float) -> str:
    size = f'width="{width:.1f}" height="17"'
    return f'<rect x="{x}" y="{y}" {size} fill="{colour}" opacity="{opacity}"/>'


def shapes(title: str, rows: list[Row]) -> Iterator[str]:
    yield text(12, 24, title, "bold")
    for position, row in enumerate(rows):
        yield text(12, TOP + position * ROW_HEIGHT + 13, row.label)
    yield text(12, TOP + len(rows) * ROW_HEIGHT + 18, LEGEND)

    for column, (heading, pick, form) in enumerate(PANELS):
        x = LABEL_WIDTH + column * PANEL_WIDTH
        scale = BAR_WIDTH_MAX / (max(pick(row.at_client) for row in rows) or 1)
        yield text(x, TOP - 10, heading, "bold")
        for position, row in enumerate(rows):
            y, width = TOP + position * ROW_HEIGHT, scale * pick(row.at_client)
            yield bar(x, y, width, row.colour, 0.3)
            yield bar(x, y, scale * pick(row.in_engines), row.colour, 1)
            yield text(x + width + 5, y + 13, form.format(pick(row.in_engines)))


def draw(title: str, simulated: Score, runs: list[Run]) -> str:
    rows = [Row("kvroute simulate", SIMULATED, simulated, simulated)]
    for run in runs:
        colour = OURS if run.entrant.proxy == KVROUTE else OTHERS
        rows.append(Row(f"{run.entrant.name}, {run.api}", colour, run.in_engines, run.score))

    width, height = LABEL_WIDTH + len(PANELS) * PANEL_WIDTH, TOP + len(rows) * ROW_HEIGHT + 30
    return picture(width, height, shapes(title, rows)) + "\n"
