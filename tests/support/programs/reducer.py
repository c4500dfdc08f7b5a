"""Cuts a program down while it keeps the same kind of mismatch."""

import ast
import dataclasses

from support.programs.comparison import SYSTEMS

MOST_TRIES = 150


def reduce(program, verdict, worker):
    """The smallest program found, and its verdict."""
    systems = [name for name in SYSTEMS if verdict.mismatch.startswith(name)] or list(SYSTEMS)
    tried, start = set(), 0
    while True:
        # Edits that have just failed are likely to fail again, so they go last.
        candidates = list(enumerate(_smaller(program)))
        for position, candidate in candidates[start:] + candidates[:start]:
            if candidate not in tried and len(tried) < MOST_TRIES and _defines_its_names(candidate.source):
                tried.add(candidate)
                if (found := worker.compare(candidate, systems)).mismatch == verdict.mismatch:
                    program, verdict, start = candidate, found, position
                    break
        else:
            return program, verdict


def _defines_its_names(source):
    try:
        function = compile(source, "<candidate>", "exec").co_consts[0]
    except SyntaxError:
        return False
    return not any(
        name[-1].isdigit() and name[0] in "vis" and name[:3] != "int"
        for name in getattr(function, "co_names", ())
    )


def _smaller(program):
    calls, tree = program.calls, ast.parse(program.source)
    for dropped in range(len(calls) if len(calls) > 1 else 0):
        yield dataclasses.replace(program, calls=calls[:dropped] + calls[dropped + 1 :])
    for position, call in enumerate(calls):
        lines = call.split("\n")
        for dropped in range(len(lines) - 1):
            shorter = "\n".join(lines[:dropped] + lines[dropped + 1 :])
            yield dataclasses.replace(program, calls=(*calls[:position], shorter, *calls[position + 1 :]))
    for _ in _edits(tree):
        yield dataclasses.replace(program, source=ast.unparse(tree))


def _edits(tree):
    """Makes each edit in turn, yields, and undoes it. What ends a `while` loop is left alone."""
    for parent in ast.walk(tree):
        for field, old in ast.iter_fields(parent):
            for new in _replacements(parent, field, old):
                setattr(parent, field, new)
                yield
                setattr(parent, field, old)


def _replacements(parent, field, old):
    if (
        isinstance(parent, ast.JoinedStr | ast.FormattedValue | ast.pattern)
        or field in ("func", "target", "targets")
        or (isinstance(parent, ast.While) and field == "test")
    ):
        return
    if isinstance(old, ast.expr):
        yield from _parts(old)
    elif isinstance(old, list):
        for position, node in reversed(list(enumerate(old))):
            before, after = old[:position], old[position + 1 :]
            if isinstance(node, ast.expr) and "steps" not in ast.unparse(node):
                yield from ([*before, part, *after] for part in _parts(node))
            elif isinstance(node, ast.stmt) and not ast.unparse(node).startswith("steps"):
                if isinstance(node, ast.Return):
                    yield from (
                        [*before, ast.Return(value)]
                        for value in [ast.Constant(0)]
                        if ast.unparse(node) != "return 0"
                    )
                elif before or after or field == "orelse":
                    yield before + after
                if isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
                    yield before + node.body + after


def _parts(node):
    if isinstance(node, ast.Call):
        receiver = getattr(node.func, "value", None)
        return [part for part in (receiver, *node.args) if part and not _is_leaf(part)]
    return [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr) and not _is_leaf(part)]


def _is_leaf(node):
    """Whether the node could not stand for the expression around it."""
    return isinstance(node, ast.Slice | ast.Starred | ast.Constant) or getattr(node, "id", "") in (
        "np",
        "math",
    )
