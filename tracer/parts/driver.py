"""Writes the Python side of a function that has parts: its own statements, with native code offered first.

    for name in names:                   for name in names:
        x = load(name)                       x = load(name)
        y = np.exp(-x * x)                   at, total = parts[8](total, x)
        total += y.sum()                     if at < 12: y = np.exp(-x * x)
        log(total)                           if at < 16: total += y.sum()
                                             log(total)

`at` is the position from which Python goes on, and 0 once it has. Statements before it are skipped, so any
of them can be reached, however deep in loops and branches. The statements stay in one real frame, with their
own lines, so errors, debuggers, closures, `with` and `yield` behave as they did.

A driver is written for what is known so far. Where no part is open, it is the original text.
"""

from __future__ import annotations
import __future__

import ast
import functools
import itertools
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from varjit.graph.boundary import HandBack
from varjit.tracer.objects import UNBOUND
from varjit.tracer.syntax.outline import VALUE, Loop, Outline, Part, Stage
from varjit.tracer.syntax.scopes import SCOPES, own_nodes

Block = list[ast.stmt]

_PREFIX = "_varjit_"
_DECLARATIONS = (ast.Global, ast.Nonlocal)
_COUNTED = frozenset({range, np.ndarray, np.memmap, tuple, list, str, bytes})
_MOST_NESTED_LOOPS = 7
"""The body of a loop is written twice, so the text doubles with each level."""


def count_of(items: Any) -> int:
    """How many items there are to iterate over, or 0 if native code could not take them anyway."""
    try:
        return len(items) if type(items) in _COUNTED else 0
    except (OverflowError, TypeError):
        return 0


_HELPERS = {
    "anything": BaseException,
    "count": count_of,
    "handback": HandBack,
    "islice": itertools.islice,
    "starmap": itertools.starmap,
    "unbound": UNBOUND,
}


def call_sites(outline: Outline) -> list[ast.Call]:
    """The calls that a driver can lead elsewhere. Those of a nested function are that function's."""
    return [node for node in own_nodes(outline.definition.body) if isinstance(node, ast.Call)]


def can_be_driven(outline: Outline) -> bool:
    def depth(statement: ast.stmt | None) -> int:
        return 0 if statement is None else isinstance(statement, Loop) + depth(outline.parent[statement])

    return not outline.reads_its_frame and max(map(depth, outline.start)) <= _MOST_NESTED_LOOPS


def write_driver(
    function: types.FunctionType,
    outline: Outline,
    reaches: Mapping[Part, int],
    sites: Mapping[ast.Call, int],
    tables: Mapping[str, Any],
) -> types.FunctionType:
    """A function that does what `function` does.

    It offers each part in `reaches`, for that many of its statements, to `parts[position]` if
    `gates[position]` is not 0. A loop's gate is the least count of iterations that is worth handing over.
    A part that leaves in the middle of a loop, or at a failed check, is told to `charge(position, iterations,
    failed)`. For each call in `sites`, `sites[number](callee)` gives what to call, which for `.callee` is
    `.target` while the function of its `.plan` has that plan's code. `merged` mends the traceback
    of a part's error. `tables` holds those five.
    """
    own, node = function.__code__, outline.definition.node
    declarations = [each for each in outline.start if isinstance(each, _DECLARATIONS)]
    written = _DriverWriter(outline, reaches, sites).block(outline.definition.body)
    body = [*declarations, *_template("$at = 0", node), *written]
    cells = dict(zip(own.co_freevars, function.__closure__ or ()))
    cells |= {_PREFIX + name: types.CellType(value) for name, value in {**_HELPERS, **tables}.items()}
    # As a global with its qualified name, it gives what is defined inside it their own.
    module: Any = ast.parse(f"def outer({', '.join(cells)}):\n global _\n def _(): pass")
    declaration, definition = module.body[0].body
    declaration.names[0] = definition.name = own.co_qualname
    definition.args, definition.body = node.args, body
    ast.copy_location(definition, node)
    flags = own.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code = compile(module, own.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        code = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)][-1]
    closure = tuple(cells[name] for name in code.co_freevars)
    driver = types.FunctionType(
        code.replace(co_name=own.co_name), function.__globals__, None, function.__defaults__, closure
    )
    for name in ("__name__", "__qualname__", "__kwdefaults__"):
        setattr(driver, name, getattr(function, name))
    return driver


class _DriverWriter:
    """A statement is *sought* if `at` may lie in it or beyond it when Python gets there."""

    def __init__(self, outline: Outline, reaches: Mapping[Part, int], sites: Mapping[ast.Call, int]) -> None:
        self.outline, self.reaches, self.sites = outline, reaches, sites
        self._statement = functools.cache(self._write)

    def _open_part(self, position: int) -> Part | None:
        part = self.outline.parts.get(position)
        return part if part in self.reaches else None

    def _end(self, part: Part) -> int:
        return self.outline.end[part.statements[self.reaches[part] - 1]]

    def block(self, statements: Sequence[ast.stmt], is_sought: bool = False) -> Block:
        made: Block = []
        covered = self.outline.end[statements[-1]] if is_sought and statements else 0
        for statement in statements:
            start, end = self.outline.start[statement], self.outline.end[statement]
            if part := self._open_part(start):
                made += _template(
                    f"if $at <= {start} and $gates[{start}]: $offer", statement, offer=self._offer(part)
                )
                covered = max(covered, self._end(part))
            if start >= covered:
                made += self._statement(statement, False)
                continue
            made += _template(f"if $at < {end}: $own", statement, own=self._statement(statement, True))
            made += _template("$at = 0", statement) if end == covered else []
        return made

    def _offer(self, part: Part) -> Block:
        outline, statements = self.outline, part.statements[: self.reaches[part]]
        first, used, changed = statements[0], outline.used_by(statements), outline.set_by(statements)
        lines, arguments = [], []
        for name in part.inputs:
            if name in outline.definition.locals and name not in used:
                arguments.append("None")
            elif name in outline.definition.locals and name not in outline.bound[first]:
                arguments.append(spare := f"$input_{len(arguments)}")
                lines += [f"try: {spare} = {name}", f"except NameError: {spare} = $unbound"]
            else:
                arguments.append(name)
        entry, listed = f"$parts[{part.position}]", "".join(f"{argument}, " for argument in arguments)
        call = f"$given = {entry}({listed})"
        if outline.handles_interrupt(
            first
        ):  # Python looks for signals after a call, but not after unpacking.
            call = f"($given,) = $starmap({entry}, [({listed})])"
        lines += [
            f"try: {call}; $failed = False",
            "except $handback as $error: $given = $error.outcome; $failed = True",
            "except $anything as $error: $error.__traceback__ = $merged($error.__traceback__); raise",
            "$at = $given[0]",
        ]
        for k, name in enumerate(part.outputs, 2):
            lines += [f"if $given[{k}] is not $unbound: {name} = $given[{k}]"] if name in changed else []
        lines.append(f"if $failed or $given[1] is not $unbound: $charge({part.position}, $given[1], $failed)")
        lines.append(" = ".join(["$given", *(a for a in arguments if "$" in a), "None"]))
        offer = _template("\n".join(lines), first)
        if part.is_remainder or not outline.handles_interrupt(first):
            return offer
        return _template(f"while True:\n $offer\n if $at != {part.position}: break", first, offer=offer)

    def _write(self, statement: ast.stmt, is_sought: bool) -> Block:
        start = self.outline.start[statement]
        if isinstance(
            statement, _DECLARATIONS
        ):  # They have moved to the top, since a body may be written twice.
            return _template("pass", statement)
        if isinstance(statement, Loop) and (is_sought or self._open_part(start + Stage.PREPARED)):
            return self._loop(statement)
        if not is_sought:
            return [self._rebuilt(statement, self.block)]
        arrive = _template(f"if $at <= {start + Stage.BEGUN}: $at = 0", statement)
        if value := self.outline.prepared_value(statement):
            text = f"if $at <= {start + Stage.BEGUN}: $at = 0; $whole\nelse: $at = 0; $rest"
            whole = self._rebuilt(statement, self.block)
            return _template(text, statement, whole=[whole], rest=[_given_value(statement, value)])
        match statement:
            case ast.If(test, body, orelse):
                chosen = f"if ($at < {self.outline.end[body[-1]]} if $at else $test): $body\nelse: $other"
                sides = {"body": self.block(body, True), "other": self.block(orelse, True)}
                return [*arrive, *_template(chosen, statement, test=self._led(test), **sides)]
            case ast.Try(body, finalbody=[]):
                rebuilt: Any = self._rebuilt(statement, self.block)
                rebuilt.body = self.block(body, True)
                return [*arrive, rebuilt]
        return [*_template("$at = 0", statement), self._rebuilt(statement, self.block)]

    def _loop(self, loop: Loop) -> Block:
        """A copy of the body finishes an iteration that native code began. Then the rest is offered again."""
        start, end = self.outline.start[loop], self.outline.end[loop]
        begun, prepared, iterating = (start + stage for stage in list(Stage)[1:])
        after_body, gate = self.outline.end[loop.body[-1]], f"$gates[{prepared}]"
        pieces: dict[str, Any] = {"sought": self.block(loop.body, True), "body": self.block(loop.body)}
        if isinstance(loop, ast.For):
            header = self.outline.headers[loop]
            leaves, count = list(header.leaves), header.count
            pieces |= {f"leaf{k}": self._led(leaf) for k, leaf in enumerate(header.leaves.values())}
            pieces |= {"items": header.items, "target": loop.target}
            prepare = "".join(f"{name} = $leaf{k}; " for k, name in enumerate(leaves))
            prepare += f"{count} = 0; $at = {prepared}"
            is_worth = f"0 < {gate} <= $count({leaves[0]}) + 1"
            # The loop alone keeps its iterator, which a `break` must close at once.
            released = "".join(f"{name} := None, " for name in leaves)
            iterate = f"""$at = 0
                for $target in ($islice($items, {count}, None) if {count} else $items, {released})[0]: $body
                else: $at = {after_body}; break"""
        else:
            trips, pieces["test"], prepare = f"$trips_{start}", self._led(loop.test), "pass"
            is_worth = gate
            iterate = f"""{trips} = 0 if $at > {begun} else {gate}; $at = 0
                while ({trips} := {trips} - 1) and $test: $body
                else:
                    if not {trips}: $at = {prepared}; continue
                    $at = {after_body}; break"""
        part = self._open_part(prepared)
        offer = f"""if $at == {prepared} and {is_worth}:
                $offer
                if $at == {prepared}: continue"""
        text = f"""if True:
          if $at <= {begun}: $at = 0; {prepare}
          while True:
            {offer if part else "pass"}
            if $at >= {after_body}: break
            if $at > {iterating}:
                for $once in (None,): $sought
                else: $at = {prepared}; continue
            else:
                {iterate}
            $at = {end}; break
          if $at < {end}: $other
          $at = 0"""
        pieces |= {"offer": self._offer(part) if part else [], "other": self.block(loop.orelse, True)}
        return _template(text, loop, **pieces)

    def _rebuilt(self, statement: ast.stmt, write: Callable[[Block], Block]) -> ast.stmt:
        """A statement with its blocks written by `write` and its calls led through their sites."""
        if isinstance(statement, SCOPES):
            return statement

        def rebuilt(node: Any) -> Any:
            if isinstance(node, list):
                return write(node) if node and node[0] in self.outline.start else [*map(rebuilt, node)]
            if isinstance(node, (ast.ExceptHandler, ast.match_case, ast.withitem)) or node is statement:
                return _with_fields(node, rebuilt)
            return self._led(node) if isinstance(node, ast.expr) else node

        return rebuilt(statement)

    def _led(self, node: Any) -> Any:
        if isinstance(node, list):
            return [*map(self._led, node)]
        if not isinstance(node, ast.AST) or not any(inner in self.sites for inner in own_nodes([node])):
            return node
        made = _with_fields(node, self._led)
        if isinstance(node, ast.Call) and node in self.sites:
            site = f"$sites[{self.sites[node]}]"
            text = f"{site}($own)"
            if isinstance(made.func, ast.Name):
                is_current = f"{site}.plan.function.__code__ is {site}.plan.code"
                text = f"{site}.target if $own is {site}.callee and {is_current} else {text}"
            made.func = _template(text, made.func, own=made.func)[0].value  # type: ignore[attr-defined]
        return made


def _given_value(statement: ast.stmt, value: ast.expr) -> ast.stmt:
    """The statement with `VALUE` in the place of one of its expressions."""

    def replaced(node: Any) -> Any:
        if node is value:
            return ast.copy_location(ast.Name(VALUE, ast.Load()), value)
        return _with_fields(node, replaced) if node is statement or isinstance(node, ast.Yield) else node

    return replaced(statement)


def _with_fields(node: Any, change: Callable[[Any], Any]) -> Any:
    made = ast.AST.__new__(type(node))
    for name, value in vars(node).items():
        setattr(made, name, change(value) if name in node._fields else value)
    return made


def _template(text: str, place: Any, **pieces: Any) -> Block:
    """Statements on the line of `place`. A name after `$` is one of the `pieces`, or a variable of ours."""
    position = {"lineno": place.lineno, "end_lineno": place.lineno, "col_offset": -1, "end_col_offset": -1}
    given = {_PREFIX + name: piece for name, piece in pieces.items()}

    def statements(node: ast.stmt) -> Block:
        match node:
            case ast.Expr(ast.Name(name)) if name in given:
                return given[name] or [ast.Pass(**position)]
        return [filled(node)]

    def filled(node: Any) -> Any:
        if type(node) is list:
            is_block = node and isinstance(node[0], ast.stmt)
            return [made for each in node for made in statements(each)] if is_block else [*map(filled, node)]
        if type(node) is ast.Name and node.id in given:
            return given[node.id]
        if not isinstance(node, ast.AST) or not (node._fields or node._attributes):
            return node
        made = ast.AST.__new__(type(node))
        vars(made).update({name: filled(getattr(node, name)) for name in node._fields}, **position)
        return made

    return filled(_parsed(text.replace("$", _PREFIX)))


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> Block:
    return ast.parse(text).body
