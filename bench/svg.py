"""The parts of a picture that the benchmarks' plots share."""

from collections.abc import Iterable
from html import escape

OURS, OTHERS, SIMULATED = "#1f6feb", "#6e7781", "#2da44e"


def text(x: float, y: float, words: str, weight: str = "normal", anchor: str = "start") -> str:
    style = f'font-weight="{weight}" text-anchor="{anchor}"'
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def picture(width: int, height: int, shapes: Iterable[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *shapes, "</svg>"])
