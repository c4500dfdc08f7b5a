"""A diagram in Graphviz's language: a node for each op and a cluster for each box."""

from collections.abc import Iterator

from varjit import text
from varjit.drawing.diagram import COLOURS, Box, Diagram, End, op_label


def _quote(*lines: str) -> str:
    # Graphviz expands backslash escapes and character entities inside a quoted string.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": " ", "\r": " "})
    return '"' + "\\n".join(line.translate(escapes) for line in lines if line) + '"'


def to_dot(diagram: Diagram) -> str:
    names: dict[End, str] = {}

    def name(end: End) -> str:
        return names.setdefault(end, f"n{len(names)}")

    def statements(box: Box, indent: str) -> Iterator[str]:
        fill, outline = COLOURS[box.kind]
        style = f'label={_quote(box.title)}, fillcolor="{fill}", color="{outline}"'
        if not box.ops:
            yield f"{indent}{name(End(box, None))} [{style}];"
            return
        yield f"{indent}subgraph cluster_{name(End(box, None))} {{"
        yield f'{indent}  graph [{style}, style="rounded,filled"];'
        for op in box.ops:
            label = _quote(op_label(op), *map(diagram.describe, op.outputs))
            tooltip = _quote(text.quote(op.source) if op.source else "")
            yield f"{indent}  {name(End(box, op))} [label={label}, tooltip={tooltip}];"
        for child in box.children:
            yield from statements(child, indent + "  ")
        yield f"{indent}}}"

    lines = [
        f"digraph {_quote(diagram.root.title)} {{",
        '  graph [fontname="sans-serif", fontsize=11, labeljust=l, ranksep=0.3];',
        '  node [fontname="sans-serif", fontsize=10, shape=box, style="rounded,filled", fillcolor=white];',
        '  edge [color="#5c6670", arrowsize=0.7];',
        *(line for box in diagram.root.children for line in statements(box, "  ")),
        *dict.fromkeys(f"  {name(edge.source)} -> {name(edge.target)};" for edge in diagram.edges),
        "}",
    ]
    return "\n".join(lines) + "\n"
