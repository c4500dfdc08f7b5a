"""Takes nested tuples, lists, dicts and dataclasses apart, for hooks that treat each leaf alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from varjit.tracer import attributes
from varjit.tracer.objects import Instance, like, parts

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter


def leaves(interpreter: Interpreter, value: Any) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """The leaves in order, and a function that builds a new value of the same structure from others."""
    found: list[Any] = []

    def builder(node: Any) -> Callable[[Iterator[Any]], Any]:
        node = interpreter.outside.open(interpreter.settle(node))
        if isinstance(node, Instance) and dataclasses.is_dataclass(node.type):
            names = [field.name for field in dataclasses.fields(node.type)]
            fields = builder({name: attributes.load(interpreter, node, name) for name in names})
            return lambda others: Instance(node.type, fields=fields(others))
        if isinstance(node, (tuple, list, dict)):
            inner = [builder(part) for part in parts(node)]
            return lambda others: like(node, [build(others) for build in inner])
        found.append(node)
        return next

    build = builder(value)
    return found, lambda others: build(iter(others))
