"""A trace that names nothing but its arguments: what `freezing` makes, and what every format holds."""

from __future__ import annotations

import collections
import functools
import operator
import types
from dataclasses import dataclass
from typing import Any

from varjit.graph import boundary
from varjit.graph.serialisation import NotExportable


@dataclass(frozen=True)
class Record:
    """Makes a stand-in for an object of the user's class: a named tuple, or a namespace of its attributes."""

    name: str
    fields: tuple[str, ...]
    is_tuple: bool

    @functools.cached_property
    def type(self) -> type:
        return collections.namedtuple(self.name, self.fields) if self.is_tuple else types.SimpleNamespace

    def __call__(self, *values: Any) -> Any:
        return self.type(*values) if self.is_tuple else self.type(**dict(zip(self.fields, values)))


@dataclass(frozen=True)
class Portable:
    """A trace with contiguous parameters, whose only roots are frozen arrays and only effects assignments."""

    trace: boundary.Trace
    names: tuple[str, ...]
    """One for each argument."""

    @property
    def inputs(self) -> list[boundary.Input]:
        return [guard for guard in self.trace.guards if isinstance(guard, boundary.Input)]

    @property
    def assignments(self) -> list[tuple[boundary.Attribute | boundary.Item, boundary.Template]]:
        return [as_assignment(effect) for effect in self.trace.effects]

    def spell(self, path: boundary.Path) -> str:
        match path:
            case boundary.Attribute(parent, name):
                return f"{self.spell(parent)}.{name}"
            case boundary.Item(parent, key):
                return f"{self.spell(parent)}[{key!r}]"
        return self.names[path.position] if isinstance(path, boundary.Argument) else "a frozen array"


def assignment(path: boundary.Attribute | boundary.Item, value: boundary.Template) -> boundary.Call:
    store, key = (operator.setitem, path.key) if isinstance(path, boundary.Item) else (setattr, path.name)
    return boundary.Call(store, (boundary.Existing(path.parent), boundary.Literal(key), value))


def as_assignment(effect: boundary.Template) -> tuple[boundary.Attribute | boundary.Item, boundary.Template]:
    match effect:
        case boundary.Call(store, (boundary.Existing(owner), boundary.Literal(key), value)):
            if store in (setattr, object.__setattr__) and is_argument(owner):
                return boundary.Attribute(owner, key), value
            if store in (operator.setitem, dict.__setitem__) and is_argument(owner):
                return boundary.Item(owner, key), value
    raise NotExportable(
        "the function changes something other than an array, attribute or item of an argument",
        remedy="return the new value instead",
    )


def steps_of(path: boundary.Path) -> list[boundary.Path]:
    """The paths that lead up to this one, from its root."""
    return [*steps_of(path.parent), path] if isinstance(path, (boundary.Attribute, boundary.Item)) else [path]


def is_argument(path: boundary.Path) -> bool:
    return isinstance(steps_of(path)[0], boundary.Argument)
