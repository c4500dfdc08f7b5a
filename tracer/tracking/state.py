"""Everything that a block may change, remembered so that it can be compared and put back.

A place is one variable, attribute or dict item, or the whole of a list. The contents of arrays are kept
apart, in the context's log of writes. A value is old if it was there before the block, and so may be used
after it as it is.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Protocol

from varjit.graph import sizes
from varjit.graph.core import Block, Parameter, Var
from varjit.graph.sizes import Size, Symbol
from varjit.tracer.errors import NeedsHeap
from varjit.tracer.objects import (
    UNBOUND,
    Choice,
    Closure,
    Frame,
    Indexed,
    Instance,
    Mirror,
    Opaque,
    Partial,
    Resident,
    StandIn,
    Value,
    WideInt,
    parts,
    references,
)
from varjit.tracer.tracking.workspace import Workspace
from varjit.tracer.values import Array, Method, Scalar, Storage

_COST_PER_VALUE = 10
"""Of remembering and comparing, in the units of a `Budget`."""


class Place(NamedTuple):
    container: int
    key: Hashable


class State:
    def __init__(self, workspace: Workspace) -> None:
        self.context, self.outside = workspace.context, workspace.outside
        self.snapshot = self.context.snapshot()
        self._first_var = next(self.context.builder.graph.var_ids)
        self._first_symbol = Symbol("").rank
        self._found = list(references(workspace.roots()))  # Kept alive, so that their ids stay theirs.
        workspace.attempts.spend(_COST_PER_VALUE * len(self._found))
        self._references = Counter(map(id, self._found))
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._owners: dict[int, Instance | Frame] = {}
        for value in self._found:
            if isinstance(value, (Frame, Instance)):
                owner, value = value, value.variables if isinstance(value, Frame) else value.fields
                self._owners[id(value)] = owner
            if type(value) in (list, dict, set) and id(value) not in self._copies:
                self._copies[id(value)] = value, value.copy()

    def _containers(self) -> Iterable[tuple[Any, Any]]:
        """Each old container and a copy of it, including those from outside that were first read since."""
        self._owners.update((id(instance.fields), instance) for instance in self.outside.instances)
        fields = [instance.fields for instance in self.outside.instances]
        for container in (*fields, *(mirror.contents for mirror in self.outside.mirrors)):
            if container is not None and id(container) not in self._copies:
                self._copies[id(container)] = container, self.outside.originals[id(container)]
        return self._copies.values()

    def changes(self) -> dict[Place, Any]:
        """The places that differ now, with their values."""
        found: dict[Place, Any] = {}
        for now, before in self._containers():
            if isinstance(now, dict):
                if id(now) not in self._owners and [k for k in before if k in now] != [
                    k for k in now if k in before
                ]:
                    raise NeedsHeap("the order of a dict's keys changes in a loop or branch")
                keys = [k for k in {**before, **now} if now.get(k, UNBOUND) is not before.get(k, State)]
                found.update((Place(id(now), key), now.get(key, UNBOUND)) for key in keys)
            elif isinstance(now, set):
                if now != before:
                    raise NeedsHeap("a set changes in a loop or branch")
            elif len(now) != len(before) or any(a is not b for a, b in zip(now, before)):
                found[Place(id(now), None)] = now.copy()
        return found

    def stores(self) -> dict[Place, Any]:
        """The changes to anything but local variables."""
        changes = self.changes().items()
        return {p: value for p, value in changes if not isinstance(self._owners.get(p.container), Frame)}

    def written(self) -> dict[Storage, Var]:
        """The old storages that were written, with their vars now."""
        return {storage: storage.var for storage in self.context.written_since(self.snapshot)}

    def original(self, place: Place) -> Any:
        before, owner = self._copies[place.container][1], self._owners.get(place.container)
        if isinstance(before, list):
            return before.copy()
        if place.key not in before and isinstance(owner, Instance):
            return self.outside.original_field(owner, str(place.key))
        return before.get(place.key, UNBOUND)

    def is_item(self, place: Place) -> bool:
        """Whether a place is in a dict, where a value that may be missing cannot be kept."""
        return place.container not in self._owners

    def put(self, place: Place, value: Value) -> None:
        container = self._copies[place.container][0]
        if isinstance(container, list):
            container[:] = value if isinstance(value, list) else []
        elif value is UNBOUND and self.is_item(place):
            container.pop(place.key, None)
        else:
            container[place.key] = value

    def install(self, changes: dict[Place, Value], written: dict[Storage, Var] | None = None) -> None:
        for place, value in changes.items():
            self.put(place, value)
        for storage, var in (written or {}).items():
            self.context.writes.append((storage, storage.var))
            storage.var = var

    def restore(self) -> None:
        self.context.undo_writes(self.snapshot)
        for now, before in self._containers():
            now.clear()
            (now.extend if isinstance(now, list) else now.update)(before)

    def adopt_iterators(self, values: list[Value]) -> None:
        """Count as old the iterators over old values that a branch made, given that it made no sizes."""
        for value in references(values, stop=lambda each: not isinstance(each, Choice)):
            if isinstance(value, Indexed) and self.is_old(value.sources):
                self._found.append(value)
                self._references[id(value)] += 1

    def has_one_reference(self, value: Value) -> bool:
        return self._references[id(value)] <= 1

    def is_old_var(self, var: Var) -> bool:
        return var.id < self._first_var or isinstance(var, Parameter)

    def is_old_storage(self, storage: Storage) -> bool:
        return storage.serial < self.snapshot.serial

    def are_old_sizes(self, found: Iterable[Size]) -> bool:
        def is_old(symbol: Symbol) -> bool:
            is_axis = isinstance(symbol, sizes.Placeholder)
            return is_axis or symbol.rank < self._first_symbol or symbol in self.context.facts.samples

        return all(map(is_old, sizes.symbols_of(found)))

    def is_old(self, value: Value) -> bool:
        if isinstance(value, Array):
            return self.is_old_storage(value.storage) and self.are_old_sizes(
                value.extents + value.map.indices
            )
        if isinstance(value, Scalar):
            size = value.condition.size if value.condition else value.symbolic
            if size is not None and value._var is None:
                return self.are_old_sizes([size])
            return self.is_old_var(value.read()) and self.are_old_sizes([size if size is not None else 0])
        if isinstance(value, (tuple, slice, Method)):
            return all(map(self.is_old, parts(value)))
        if not isinstance(value, (StandIn, list, dict, set)) or id(value) in self._references:
            return True
        match value:
            case Mirror() | Instance():
                return value.path is not None
            case Resident():
                return all(map(self.is_old_var, value.vars))
            case Opaque():
                return self.is_old_var(value.var)
            case WideInt():
                return self.is_old_var(value.low) and self.is_old(value.recipe)
            case Choice():
                return self.is_old_var(value.tag) and all(map(self.is_old, value.alternatives))
            case Closure():
                return value.path is not None or self.is_old((value.frame, *value.defaults.values()))
            case Indexed(bounds=tuple(bounds)):
                return self.is_old(bounds)
            case Partial():
                return self.is_old((value.function, value.args, *value.keywords.values()))
        return False


class Region(Protocol):
    """A loop whose body is being traced as a block."""

    site: Hashable
    entry: State
    index: Symbol
    body: Block
    waits: bool
