"""Finds the syntax tree of a live function.

Text on disk may have changed since it was imported, and one line may hold several lambdas. So each
candidate is compiled again and accepted only if it gives the instructions that the function really has.
"""

import __future__

import ast
import collections
import copy
import dis
import functools
import linecache
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from varjit.tracer.language.scopes import Definition, FunctionNode, first_line

# Whether `np.f(x)` is compiled as a method call depends on imports elsewhere in the file.
_IGNORED = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL", "RESUME", "NOT_TAKEN"})
_SAME_AS = {"LOAD_METHOD": "LOAD_ATTR"}
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_RECEIVED_TEXTS = 256

_received: collections.deque[tuple[str, str]] = collections.deque(maxlen=_RECEIVED_TEXTS)


def find_definition(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """The definition that this code was compiled from, or None if its text is lost."""
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, namespace))
        if text and (definition := _match(code, code.co_filename, text)):
            return definition
        linecache.checkcache(code.co_filename)  # A reloaded module is newer than the cached lines.
    candidates = (_match(code, file, text) for file, text in reversed([*_received]))
    return next(filter(None, candidates), None)


def receive(texts: Mapping[str, str]) -> None:
    """Offer the text of each file to unpickled code, which may not even know the name of its own."""
    _received.extend(pair for pair in texts.items() if pair not in [*_received])


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError):
        return None


@functools.lru_cache(maxsize=512)
def _match(code: CodeType, file: str, text: str) -> Definition | None:
    module = _parse(text)
    for node, owner in _candidates(module, code, None) if module else ():
        if owner and "__" in text:
            node = _mangled(node, owner)
        compiled = _compile(node, code)
        skipped = _rewritten_lines(node, code)
        if compiled and _fingerprint(compiled, skipped) == _fingerprint(code, skipped):
            return Definition(node, file)
    return None


def _candidates(
    parent: ast.AST, code: CodeType, owner: str | None
) -> Iterator[tuple[FunctionNode, str | None]]:
    """The functions that begin on the code's first line, each with the name of the class around it."""
    line = code.co_firstlineno
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt) and not first_line(node) <= line <= (node.end_lineno or line):
            continue
        if isinstance(node, FunctionNode) and first_line(node) == line:
            yield node, owner
        yield from _candidates(node, code, node.name if isinstance(node, ast.ClassDef) else owner)


def _mangled(node: FunctionNode, owner: str) -> FunctionNode:
    """The function with private names spelled as they are inside its class."""

    def private(tree: ast.AST) -> list[tuple[ast.AST, str, str]]:
        names = ((part, field) for part in ast.walk(tree) for field in ("id", "attr", "arg"))
        found = ((part, field, getattr(part, field, None) or "") for part, field in names)
        return [
            (part, field, name)
            for part, field, name in found
            if name.startswith("__") and not name.endswith("__") and not isinstance(part, ast.keyword)
        ]

    if private(node):
        node = copy.deepcopy(node)
        for part, field, name in private(node):
            setattr(part, field, f"_{owner.lstrip('_')}{name}")
    return node


def _compile(node: FunctionNode, like: CodeType) -> CodeType | None:
    """The node's code, compiled inside a function that binds the same free variables as `like`."""
    module: Any = ast.parse(f"def outer({', '.join(like.co_freevars)}): pass")
    outer = module.body[0]
    outer.body = [ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node]
    if isinstance(node, ast.FunctionDef) and node.name not in like.co_freevars:
        outer.body.insert(0, ast.copy_location(ast.Global([node.name]), outer))
    flags = like.co_flags & __future__.annotations.compiler_flag
    try:
        with warnings.catch_warnings(action="ignore"):
            code = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    for _ in range(3 if getattr(node, "type_params", None) else 2):
        # Lambdas among the decorators and defaults come first.
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
    return code


def _rewritten_lines(node: FunctionNode, code: CodeType) -> frozenset[int]:
    """The lines of the assertions, if pytest has rewritten them."""

    def is_rewritten(code: CodeType) -> bool:
        inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
        return "@pytest_ar" in code.co_names or any(map(is_rewritten, inner))

    asserts = [part for part in ast.walk(node) if isinstance(part, ast.Assert)] if is_rewritten(code) else []
    return frozenset(line for part in asserts for line in range(part.lineno, (part.end_lineno or 0) + 1))


def _fingerprint(code: CodeType, skipped: frozenset[int]) -> list[Any]:
    """What the code does, leaving out the skipped lines and, since those move them, the jumps."""
    kept: list[dis.Instruction] = []
    place = {}
    for instruction in dis.get_instructions(code):
        place[instruction.offset] = len(kept)
        line = instruction.positions and instruction.positions.lineno
        moved = skipped and (line is None or line in skipped or instruction.opcode in _JUMPS)
        if instruction.opname not in _IGNORED and not moved:
            kept.append(instruction)

    def operand(instruction: dis.Instruction) -> Any:
        value = instruction.argval
        if instruction.opcode in _JUMPS:
            return place[value]
        if isinstance(value, CodeType):
            return _fingerprint(value, skipped)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    signature = counts, code.co_varnames[: sum(counts[1:])]
    return [signature, *((_SAME_AS.get(each.opname, each.opname), operand(each)) for each in kept)]
