"""Makes Python's objects of what lies in the heap, while the program is still running.

Containers are made empty when first met and filled later, so that sharing and cycles come out as they are.
All those of one kind that wait are filled together, by columns.
"""

from __future__ import annotations

import collections
import ctypes
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from varjit.graph.heap import COUNT, DATA, LENGTH, LIMIT, SIGN
from varjit.tracer.errors import NeedsPython
from varjit.tracer.heap.kinds import Kind, Trait, inner_forms
from varjit.tracer.heap.references import ReferenceForm
from varjit.tracer.heap.texts import TextForm
from varjit.tracer.regions.columns import Maker, maker_of
from varjit.tracer.regions.forms import Form

_FIRST = 8
"""The lowest address that is viewed."""


@functools.cache
def _memory() -> tuple[memoryview, memoryview]:
    """All of it, as bytes and as words."""
    whole = memoryview((ctypes.c_char * 2**62).from_address(_FIRST)).cast("B")
    return whole, whole.cast("q")


@dataclass(frozen=True, eq=False)
class Reading:
    """Given the vars of some values of these forms, gives the objects."""

    forms: Sequence[Form]

    def __call__(self, *words: Any) -> list[Any]:
        reader, columns = _Reader(), (np.reshape(word, 1) for word in words)
        made = [value for form in self.forms for value in reader.maker(form)(1, columns)]
        while reader.waiting:
            reader.fill(*reader.waiting.popitem())
        return made

    def kinds(self) -> set[Kind]:
        """All that it may meet, at the end of the trace. It refuses those that it could not make."""
        seen, pending = set(), list(self.forms)
        while pending:
            for form in inner_forms(pending.pop()):
                if isinstance(form, ReferenceForm):
                    kind = form.kind.root
                    if form.type is not kind.type or (kind.type is set and Trait.HAS_HISTORY in kind.traits):
                        raise NeedsPython(
                            "Python needs a dict's view, or a set that only it can put in order"
                        )
                    pending += () if kind in seen else kind.layout
                    seen.add(kind)
        return seen


def _column(words: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    numbers = words.view(np.float64) if dtype.kind == "f" else words ^ SIGN if dtype == np.uint64 else words
    return numbers.astype(dtype, copy=False)


class _Reader:
    def __init__(self) -> None:
        self.bytes, self.words = _memory()
        self.made: dict[int, Any] = {0: None}
        self.waiting: dict[Kind, list[int]] = collections.defaultdict(list)

    def maker(self, form: Form) -> Maker:
        return maker_of(form, self._resident_maker)

    def _resident_maker(self, form: Form) -> Maker:
        if isinstance(form, ReferenceForm):
            return lambda count, columns: self._containers(form.kind.root, next(columns).tolist())
        assert isinstance(form, TextForm)
        return lambda count, columns: self._texts(form.type, next(columns).tolist(), next(columns).tolist())

    def _texts(self, kind: type, addresses: list[int], lengths: list[int]) -> list[Any]:
        spans = [*zip(addresses, lengths)]
        views = {(start, n): self.bytes[start - _FIRST : start - _FIRST + n] for start, n in spans}
        made = {span: bytes(view) if kind is bytes else str(view, "ascii") for span, view in views.items()}
        return [*map(made.__getitem__, spans)]

    def _word(self, position: int, handles: Iterable[int]) -> list[int]:
        words, shift = self.words, position - _FIRST // 8
        return [words[(handle >> 3) + shift] for handle in handles]

    def _containers(self, kind: Kind, handles: list[int]) -> list[Any]:
        if fresh := [handle for handle in dict.fromkeys(handles) if handle not in self.made]:
            empty: list[Any]
            if kind.type is collections.deque and kind.option:
                empty = [collections.deque(maxlen=limit) for limit in self._word(LIMIT, fresh)]
            else:
                given = [kind.option] * (kind.type is collections.defaultdict)
                empty = [kind.type(*given) for _ in fresh]
            self.made.update(zip(fresh, empty))
            self.waiting[kind] += fresh
        return [*map(self.made.__getitem__, handles)]

    def fill(self, kind: Kind, handles: list[int]) -> None:
        is_table = issubclass(kind.type, (dict, set))
        slots = [slot for form in kind.layout for slot in form.slots()]
        width, counts = is_table + len(slots), self._word(LENGTH, handles)
        spans = zip(self._word(DATA, handles), counts)
        contents = b"".join(
            [self.bytes[start - _FIRST : start - _FIRST + 8 * width * n] for start, n in spans]
        )
        rows = np.frombuffer(contents, np.int64).reshape(sum(counts), width)
        if is_table:
            rows, counts = rows[rows[:, 0] != 0, 1:], self._word(COUNT, handles)
        columns = (_column(words, slot.dtype) for slot, words in zip(slots, rows.T))
        keys, items = (self.maker(form)(len(rows), columns) for form in kind.layout)
        if is_table:
            items = keys if kind.type is set else zip(keys, items)
        add = set.update if kind.type is set else dict.update if is_table else kind.type.extend  # type: ignore[attr-defined]
        remaining = iter(items)
        for handle, count in zip(handles, counts):
            add(self.made[handle], itertools.islice(remaining, count))
