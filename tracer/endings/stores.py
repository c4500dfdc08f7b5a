"""What the function has stored so far in the attributes, items and variables of objects from outside.

Stand-ins keep these stores, and the real objects get them only when the call ends or fails.
"""

from __future__ import annotations

import contextlib
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from varjit.tracer.objects import UNBOUND, Instance, Mirror, has_run
from varjit.tracer.outside.reads import Outside


class PendingStore(NamedTuple):
    """`setter(target, key, value)`, or for the value `UNBOUND`, `discard(target, key)`."""

    setter: Callable[[Any, Any, Any], None]
    target: Any
    key: Any
    value: Any


def discard(target: Any, key: Any) -> None:
    if isinstance(target, dict):
        target.pop(key, None)
        return
    with contextlib.suppress(AttributeError):  # The class's own `__delattr__` has been traced already.
        (delattr if isinstance(target, type) else object.__delattr__)(target, key)


def pending(outside: Outside) -> list[PendingStore]:
    return [
        store
        for changed in outside.changed()
        for store in (_fields(changed) if isinstance(changed, Instance) else _items(outside, changed))
    ]


def _fields(instance: Instance) -> list[PendingStore]:
    is_custom = isinstance(instance.type.__setattr__, types.FunctionType)  # Then it has been traced already.
    setter: Any = operator.setitem if instance.type is dict else object.__setattr__ if is_custom else setattr
    return [PendingStore(setter, instance, name, value) for name, value in instance.fields.items()]


def _items(outside: Outside, mirror: Mirror) -> Iterator[PendingStore]:
    now, before = mirror.contents, outside.originals[id(mirror.contents)]
    if isinstance(now, list) and (len(now) != len(before) or has_run(now)):
        yield PendingStore(operator.setitem, mirror, slice(None), now)
        return
    if isinstance(now, list):
        now, before = dict(enumerate(now)), dict(enumerate(before))
    elif list(now)[: len(before)] != list(before):
        yield from (PendingStore(operator.setitem, mirror, key, UNBOUND) for key in before)
        before = {}
    for key, value in now.items():
        if value is not before.get(key, UNBOUND):
            yield PendingStore(operator.setitem, mirror, key, value)
