"""Turns a trace's guards into those that an archive can check, without the user's classes and functions."""

import enum
import types
from collections.abc import Iterator, Sequence
from typing import Any

from varjit.export import likeness
from varjit.export.portable import is_argument, steps_of
from varjit.graph import boundary

_TO_DATA = ("__dict__", "__self__", "__func__")


class ArgumentChecks:
    def __init__(self, guards: Sequence[boundary.Guard]) -> None:
        routes = [steps_of(path) for guard in guards for path in _paths_of(guard)]
        self.names = frozenset(name for route in routes for name in _names_along(route))
        self.looked_up: dict[type, set[str]] = {}
        """For each class, the members that tracing asked it for."""
        for root, *steps in routes:
            if isinstance(root, boundary.Root) and isinstance(root.value, type):
                names = (name for name in _names_along(steps) if name != "__dict__")
                self.looked_up.setdefault(root.value, set()).add(next(names, ""))
        self.inherited: dict[boundary.Path, set[str]] = {}
        """For each object, the attributes that it left to its class, which may lack them too."""
        for guard in guards:
            match guard:
                case boundary.Missing(boundary.Item(boundary.Attribute(owner, "__dict__"), str(name))):
                    self.inherited.setdefault(owner, set()).add(name)
        known = (guard.value for guard in guards if isinstance(guard, boundary.Is))
        self.classes = sorted(
            {c.__name__ for c in known if isinstance(c, type) and not likeness.is_library(c)}
        )
        """The user's classes that the function names."""

    def portable(self, guard: boundary.Guard) -> list[boundary.Guard]:
        match guard:
            case _ if not all(map(_is_data, _paths_of(guard))):
                return []
            case boundary.Is(path, enum.Enum(name=name) as member):
                same_value = self._same_definition(boundary.Attribute(path, "value"), member.value)
                same_class = self._same_class(path, type(member))
                return [boundary.Equals(boundary.Attribute(path, "name"), name), same_value, *same_class]
            case boundary.Is(path, object(__name__=str(name)) as value):
                return [
                    boundary.Equals(boundary.Attribute(path, "__name__"), name),
                    self._same_definition(path, value),
                ]
            case boundary.Is(path, value):
                return [boundary.Equals(path, value)]
            case boundary.TypeIs(path, kind) if kind not in (list, dict):
                return self._same_class(path, kind)
            case boundary.Satisfies():
                return []
        return [guard]

    def _same_definition(self, path: boundary.Path, value: Any) -> boundary.Guard:
        digests = likeness.digests_of(value, self.names)
        return boundary.Satisfies((path,), likeness.SameDefinition(self.names, digests))

    def _same_class(self, path: boundary.Path, kind: type) -> list[boundary.Guard]:
        names = self.inherited.get(path, set()).union(*(self.looked_up.get(c, ()) for c in kind.__mro__)) - {
            ""
        }
        if likeness.declarations(kind, "_fields"):  # A named tuple's fields were read by position.
            names.add("_fields")
        members = tuple(
            (name, likeness.digests_of(likeness.declarations(kind, name), self.names))
            for name in sorted(names)
        )
        is_object = kind is types.SimpleNamespace or not likeness.is_library(kind)
        ranks = tuple((name, likeness.rank(kind, name)) for name in self.classes if is_object)
        same = likeness.SameClass(self.names, members, ranks)
        return [boundary.Satisfies((path,), same)] if members or ranks else []


def _paths_of(guard: boundary.Guard) -> Sequence[boundary.Path]:
    if isinstance(guard, boundary.Identical):
        return guard.first, guard.second
    return guard.paths if isinstance(guard, boundary.Satisfies) else [guard.path]


def _names_along(steps: Sequence[boundary.Path]) -> Iterator[str]:
    for step in steps:
        match step:
            case boundary.Attribute(_, name) | boundary.Item(_, str(name)):
                yield name


def _is_data(path: boundary.Path) -> bool:
    """Whether a path stays among an argument's contents, without turning to its class or its code."""
    names = (step.name for step in steps_of(path) if isinstance(step, boundary.Attribute))
    return is_argument(path) and all(name in _TO_DATA or not name.startswith("__") for name in names)
