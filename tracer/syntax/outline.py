"""The places in a function at which native code can take over from Python, or hand back to it.

Statements are numbered in the order of the text, four positions apart, so that "Python goes on at this
position" is one int, and whether a statement comes before it is one comparison.
"""

from __future__ import annotations

import ast
import enum
import functools
import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from varjit.tracer.syntax.scopes import SCOPES, Definition, Names, bound_names, mentioned_names, own_nodes

Loop = ast.For | ast.While

VALUE = "_varjit_value"
"""The variable in which a part leaves what Python is to return, yield or assign."""
LONGEST_PART = 24
"""In statements of one block. The driver's text grows with the square of this."""

_PYTHONS = (ast.ClassDef, ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith, ast.TryStar, ast.Delete)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.AugAssign, ast.Subscript, ast.Call)
_REPEATABLE = ("enumerate", "zip", "reversed")
_INTERRUPTS = frozenset({"KeyboardInterrupt", "BaseException"})
_FRAME_READERS = frozenset({"locals", "eval", "exec"})


class Stage(enum.IntEnum):
    """The positions within one statement."""

    OFFERED = 0
    """A part may begin here."""
    BEGUN = 1
    """Python runs the statement."""
    PREPARED = 2
    """A loop's remaining iterations may be a part. Or `VALUE` holds what is returned, yielded or assigned."""
    ITERATING = 3
    """Python runs the loop's remaining iterations."""


@dataclass(frozen=True)
class Header:
    """What a `for` iterates over, in variables, so that it can go on from any count of items.

    `enumerate(zip(a, f(b)))` has the `leaves` `a` and `f(b)`, and `items` is the same over their names.
    """

    leaves: dict[str, ast.expr]
    items: ast.expr
    count: str

    @property
    def reversed(self) -> Names:
        """The leaves that are taken from their ends."""
        calls = (node for node in ast.walk(self.items) if isinstance(node, ast.Call))
        return mentioned_names(call for call in calls if getattr(call.func, "id", "") == "reversed")


@dataclass(frozen=True, eq=False)
class Part:
    """Statements that native code may run, from the first for as far as it can.

    It is called with its `inputs`. It gives the position where Python goes on, the number of iterations that
    it has made if that is in the middle of a loop, and its `outputs`. Any but the first may be `UNBOUND`,
    which for an output means that the variable stays as it is.
    """

    outline: Outline
    statements: tuple[ast.stmt, ...]
    is_remainder: bool = False
    """Whether it is only the remaining iterations of a loop."""

    @property
    def position(self) -> int:
        stage = Stage.PREPARED if self.is_remainder else Stage.OFFERED
        return self.outline.start[self.statements[0]] + stage

    @functools.cached_property
    def inputs(self) -> tuple[str, ...]:
        outline, first = self.outline, self.statements[0]
        live = (outline.definition.head if self.is_remainder else outline.definition.before)[first]
        names = outline.used_by(self.statements) & (live | outline.always_live)
        return (*sorted(names), *(outline.hidden(first) if self.is_remainder else ()))

    @functools.cached_property
    def varying(self) -> frozenset[int]:
        """The positions of the inputs that the loops around the part set."""
        outline, loop = self.outline, None
        statement: ast.stmt | None = self.statements[0]
        while statement and (statement := outline.parent[statement]):
            loop = statement if isinstance(statement, Loop) else loop
        names = outline.set_by([loop]) if loop else ()
        return frozenset(position for position, name in enumerate(self.inputs) if name in names)

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.outline.set_by(self.statements))


class Outline:
    """`shadowed` holds the globals of the function, which may hide builtins."""

    def __init__(self, definition: Definition, shadowed: Container[str]) -> None:
        self.definition, self._shadowed = definition, shadowed
        self.start: dict[ast.stmt, int] = {}
        self.end: dict[ast.stmt, int] = {}
        self.parent: dict[ast.stmt, ast.stmt | None] = {}
        self.sealed: set[ast.stmt] = set()
        """The statements of the blocks that Python can enter only from the top, such as a `with`'s."""
        self.bound: dict[ast.stmt, Names] = {}
        """The variables that surely have a value before each statement."""
        self.headers: dict[ast.stmt, Header] = {}
        self.parts: dict[int, Part] = {}
        nodes = list(ast.walk(definition.node))
        self.always_live = (definition.captured | _names_in_formulas(nodes)) & definition.locals
        self.shared = _nonlocals(definition.node)
        """The variables that a nested function may set."""
        functions = (node for node in own_nodes(definition.body) if isinstance(node, SCOPES))
        self.outliving = definition.locals & frozenset().union(*map(_free_names, functions))
        """Those that a nested function may read even after an error has ended this one."""
        self.reads_its_frame = any(map(_reads_frame, nodes))
        self._deleted = frozenset().union(*map(_unbinds, nodes))
        self._mentioned = functools.cache(lambda node: mentioned_names([node]))
        self._bound = functools.cache(lambda node: bound_names([node]) | _nonlocals(node))
        self._positions = itertools.count(len(Stage), len(Stage))
        self._next = next(self._positions)
        self._number(definition.body, None, definition.parameters - self._deleted)

    def _number(self, block: Sequence[ast.stmt], parent: ast.stmt | None, bound: Names) -> Names:
        for statement in block:
            self.start[statement], self._next = self._next, next(self._positions)
            self.parent[statement], self.bound[statement] = parent, bound
            if isinstance(statement, ast.For):
                self.headers[statement] = self._header(statement)
            ends = []
            for inner, is_sealed, targets in _blocks(statement):
                self.sealed.update(inner if is_sealed else ())
                ends.append(self._number(inner, statement, bound | bound_names(targets) - self._deleted))
            self.end[statement] = self._next
            if isinstance(statement, ast.If):
                bound = ends[0] & ends[1]
            elif isinstance(statement, ast.Assign):
                bound |= bound_names(statement.targets) - self._deleted
        for index, statement in enumerate(block):
            self._offer(block[index : None if parent is None and index == 0 else index + LONGEST_PART])
            if isinstance(statement, Loop):
                remainder = Part(self, (statement,), is_remainder=True)
                self.parts[remainder.position] = remainder
        return bound

    def _offer(self, statements: Sequence[ast.stmt]) -> None:
        """List a stretch as a part, unless its text shows that it cannot gain."""
        statements = tuple(itertools.takewhile(lambda each: not self.is_pythons(each), statements))
        nodes = list(own_nodes(statements))
        repeats = any(isinstance(node, (Loop, ast.comprehension, ast.Call)) for node in nodes)
        if repeats or sum(isinstance(node, _OPERATIONS) for node in nodes) > 1:
            part = Part(self, statements)
            self.parts[part.position] = part

    def is_pythons(self, statement: ast.stmt) -> bool:
        """Whether a statement is never part of native code. Only Python can let go of one of its objects."""
        match statement:
            case ast.Delete():
                return bool(bound_names([statement]))
            case ast.Assign([ast.Name(name)], ast.Constant(None)) if self.parent[statement] is None:
                return name in self.bound[statement] and name not in self.definition.after[statement]
        return isinstance(statement, _PYTHONS)

    def _header(self, loop: ast.For) -> Header:
        leaves: dict[str, ast.expr] = {}

        def in_variables(node: ast.expr) -> ast.expr:
            match node:
                case ast.Call(ast.Name(name) as function, [_, *_] as args, []) if name in _REPEATABLE:
                    is_builtin = name not in self._shadowed and name not in self.definition.locals
                    if is_builtin and not any(isinstance(each, ast.Starred) for each in args):
                        return ast.copy_location(ast.Call(function, [*map(in_variables, args)], []), node)
            leaves[name := f"_varjit_items_{self.start[loop]}_{len(leaves)}"] = node
            return ast.copy_location(ast.Name(name, ast.Load()), node)

        return Header(leaves, in_variables(loop.iter), f"_varjit_count_{self.start[loop]}")

    def hidden(self, statement: ast.stmt) -> tuple[str, ...]:
        """The variables of our own that a statement has."""
        if header := self.headers.get(statement):
            return (*header.leaves, header.count)
        return (VALUE,) if self.prepared_value(statement) else ()

    def prepared_value(self, statement: ast.stmt) -> ast.expr | None:
        """The expression that a statement works out first, if Python can do the rest given its value."""
        match statement:
            case ast.Return(value) | ast.Expr(ast.Yield(value)):
                return value
            case ast.AugAssign(ast.Name(name), _, _) if name not in self.definition.locals - self.shared:
                return None  # It reads the variable first, and the value's calls may change that.
            case ast.Assign(_, value) | ast.AugAssign(ast.Name(), _, value):
                may_have_effects = any(isinstance(node, ast.Call) for node in ast.walk(value))
                return value if may_have_effects and not bound_names([value]) else None
        return None

    def within(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Consecutive statements, and those inside them."""
        span = range(self.start[statements[0]], self.end[statements[-1]]) if statements else ()
        return [statement for statement, position in self.start.items() if position in span]

    def blocks(self, statement: ast.stmt) -> list[list[ast.stmt]]:
        return [block for block, _, _ in _blocks(statement) if block]

    def used_by(self, statements: Sequence[ast.AST]) -> Names:
        names = frozenset().union(*map(self._mentioned, statements))
        return (names | self.definition.captured if "super" in names else names) & self.definition.locals

    def set_by(self, statements: Sequence[ast.stmt]) -> list[str]:
        hidden = {name for statement in self.within(statements) for name in self.hidden(statement)}
        return sorted(frozenset().union(*map(self._bound, statements)) & self.definition.locals | hidden)

    def enclosing(self, statement: ast.stmt, part: Part) -> Iterator[ast.stmt]:
        """A statement, then those around it, out to one of the part's own."""
        yield statement
        while statement not in part.statements and (parent := self.parent[statement]):
            yield (statement := parent)

    def handles_interrupt(self, statement: ast.stmt | None) -> bool:
        """Whether the text shows that the function goes on after a `KeyboardInterrupt` in a statement."""
        while statement and (parent := self.parent[statement]):
            if isinstance(parent, ast.Try) and statement in parent.body:
                caught = [
                    mentioned_names([each.type]) if each.type else _INTERRUPTS for each in parent.handlers
                ]
                if parent.finalbody or not all(map(_INTERRUPTS.isdisjoint, caught)):
                    return True
            statement = parent
        return False

    def anchor(self, statement: ast.stmt, part: Part) -> ast.stmt:
        """The statement itself if Python can go on from it, or else the nearest such around it."""
        for inner, outer in itertools.pairwise(self.enclosing(statement, part)):
            statement = outer if inner in self.sealed else statement
        return statement


def is_handing(statement: ast.stmt) -> bool:
    """Whether a statement returns or yields."""
    return isinstance(statement, ast.Return) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Yield)
    )


def _blocks(statement: ast.stmt) -> Iterator[tuple[list[ast.stmt], bool, list[ast.expr]]]:
    """Each block of a statement, whether it is sealed, and the targets that are set before it."""
    match statement:
        case ast.If(_, body, orelse) | ast.While(_, body, orelse):
            yield from ((body, False, []), (orelse, False, []))
        case ast.For(target, _, body, orelse):
            yield from ((body, False, [target]), (orelse, False, []))
        case ast.Try(body, handlers, orelse, finalbody):
            yield body, bool(finalbody), []
            yield from ((block, True, []) for block in (*(h.body for h in handlers), orelse, finalbody))
        case ast.With(items, body):
            yield body, True, [item.optional_vars for item in items if item.optional_vars]
        case ast.Match(_, cases):
            yield from ((case.body, True, []) for case in cases)


def _unbinds(node: ast.AST) -> Names:
    match node:
        case ast.Name(name, ast.Del()) | ast.ExceptHandler(_, str(name)):
            return frozenset([name])
    return frozenset()


def _nonlocals(root: ast.AST) -> Names:
    return frozenset(name for node in ast.walk(root) if isinstance(node, ast.Nonlocal) for name in node.names)


def _free_names(function: ast.AST) -> Names:
    parameters = {
        node.arg
        for node in ast.iter_child_nodes(getattr(function, "args", function))
        if isinstance(node, ast.arg)
    }
    return mentioned_names([function]) - parameters


def _reads_frame(node: ast.AST) -> bool:
    match node:
        case ast.Name(name):
            return name in _FRAME_READERS
        case ast.Call(ast.Name("vars" | "dir"), []):
            return True
    return False


def _names_in_formulas(nodes: Sequence[ast.AST]) -> Names:
    """The names in texts such as `"price > @limit"`, which the callee may look up in its caller's frame."""
    names: set[str] = set()
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
            match argument:
                case ast.Constant(str(text)) if not text.isidentifier() and set(text) & set("@~+-*/<>("):
                    names.update("".join(c if c.isalnum() or c == "_" else " " for c in text).split())
    return frozenset(names)
