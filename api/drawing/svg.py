"""A diagram as SVG, and as a page with no scripts that needs no network.

A box is a card: each of its source lines with the ops that came from it, then the values that leave it.
"""

import html
import itertools
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from varjit import text
from varjit.drawing.diagram import COLOURS, Box, Diagram, op_label
from varjit.drawing.layout import Point, lay_out

_COLUMNS, _CHARACTER, _LINE, _PADDING = 64, 7.3, 16, 9
_STYLES = {
    "title": 'font-weight="bold" fill="#212529"',
    "code": 'fill="#212529"',
    "ops": 'fill="#5c6670"',
    "output": 'fill="#1c64b8"',
    "value": 'fill="#212529"',
}
_EDGE = 'fill="none" stroke="#5c6670" stroke-width="1.2"'


class _TextLine(NamedTuple):
    style: str
    text: str
    tooltip: str = ""


class _Picture(NamedTuple):
    width: float
    height: float
    markup: str


def _escape(value: str) -> str:
    """XML allows no control characters, even escaped."""
    return html.escape(re.sub("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", value))


def _lines(box: Box, diagram: Diagram) -> Iterator[_TextLine]:
    yield _TextLine("title" if box.ops else "value", box.title)
    if box.kind == "region":
        return
    for source in dict.fromkeys(op.source for op in box.ops):
        if source:
            yield _TextLine("code", f"{source.line:>3} {text.code(source)}", text.quote(source))
        names = [op_label(op) for op in box.ops if op.source == source and box.kind != "host"]
        runs = [(name, len(list(same))) for name, same in itertools.groupby(names)]
        listed = ", ".join(name if count == 1 else f"{count} {name}" for name, count in runs)
        yield from (_TextLine("ops", f"    {part}") for part in textwrap.wrap(listed, _COLUMNS - 4))
    leaving = (
        diagram.describe(e.var) for e in diagram.edges if e.source.box is box and e.target.box is not box
    )
    if box.ops:
        yield from (_TextLine("output", f"  \u2192 {value}") for value in dict.fromkeys(leaving))


def _path(points: list[Point]) -> str:
    steps = [f"M{points[0][0]:.1f} {points[0][1]:.1f}"]
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        middle = (y0 + y1) / 2
        steps.append(f"C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {y1:.1f}")
    x, y = points[-1]
    return f'<path d="{" ".join(steps)}" {_EDGE}/><path d="M{x:.1f} {y:.1f}l-4 -6h8z" fill="#5c6670"/>'


def _links(box: Box, diagram: Diagram) -> Iterator[tuple[Box, Box]]:
    """The edges between a box's children, including those that start or end deeper inside them."""
    depth = len(box.lineage())
    for edge in diagram.edges:
        ends = [end.box.lineage()[depth : depth + 1] for end in (edge.source, edge.target)]
        if all(end and end[0].parent is box for end in ends) and ends[0] != ends[1]:
            yield ends[0][0], ends[1][0]


def _contents(box: Box, diagram: Diagram) -> _Picture:
    pictures = {child: _card(child, diagram) for child in box.children}
    layout = lay_out({child: picture[:2] for child, picture in pictures.items()}, _links(box, diagram))
    parts = [_path(route) for route in layout.routes.values()]
    for child, item in layout.items.items():
        place = f"translate({item.x - item.width / 2:.1f} {item.y:.1f})"
        parts.append(f'<g class="{child.kind}" transform="{place}">{pictures[child].markup}</g>')
    return _Picture(layout.width, layout.height, "\n".join(parts))


def _card(box: Box, diagram: Diagram) -> _Picture:
    lines, inside = list(_lines(box, diagram)), _contents(box, diagram)
    parts, columns = [], 0
    for number, (style, content, tooltip) in enumerate(lines):
        shown = content if len(content) <= _COLUMNS else content[: _COLUMNS - 1] + "\u2026"
        columns = max(columns, len(shown))
        place = f'x="{_PADDING}" y="{_PADDING + 12 + _LINE * number}"'
        title = f"<title>{_escape(tooltip or content)}</title>"
        parts.append(f'<text {place} {_STYLES[style]} xml:space="preserve">{_escape(shown)}{title}</text>')
    width = 2 * _PADDING + max(columns * _CHARACTER, inside.width)
    height: float = 2 * _PADDING + _LINE * len(lines)
    if box.children:
        parts.append(
            f'<g transform="translate({(width - inside.width) / 2:.1f} {height})">{inside.markup}</g>'
        )
    height += inside.height + (_PADDING if box.children else 0)
    fill, outline = COLOURS[box.kind]
    frame = f'<rect width="{width:.1f}" height="{height:.1f}" rx="7" fill="{fill}" stroke="{outline}"/>'
    return _Picture(width, height, "\n".join([frame, *parts]))


def to_svg(diagram: Diagram) -> str:
    picture = _contents(diagram.root, diagram)
    width, height = round(picture.width) + 2 * _PADDING, round(picture.height) + 2 * _PADDING
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="12" style="background:white">\n'
        f'<g transform="translate({_PADDING} {_PADDING})">\n{picture.markup}\n</g>\n</svg>'
    )


def to_html(diagram: Diagram, listing: str) -> str:
    name = _escape(diagram.root.title)
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name}</title>
<style>
body {{ font-family: sans-serif; color: #212529; margin: 1.5rem; }}
figure, pre {{ margin: 1rem 0; overflow-x: auto; }}
svg {{ display: block; margin: auto; max-width: 100%; height: auto; }}
</style>
<h1>{name}</h1>
<p>A blue box is one kernel: its source lines, the ops fused from each, and the values that leave it.
Orange boxes run in Python. Purple frames are loops and branches.</p>
<figure>{to_svg(diagram)}</figure>
<details><summary>The graph as text</summary><pre>{_escape(listing)}</pre></details>
</html>
"""
