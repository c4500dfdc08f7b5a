"""Draws that pick or move the items of a sequence, written in Python for the interpreter to trace."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from varjit.graph.core import INDEX, Type
from varjit.tracer.context import current
from varjit.tracer.draws.random_module import randrange
from varjit.tracer.draws.streams import PYTHON, Stream, between, method, whole
from varjit.tracer.errors import NoLowering
from varjit.tracer.language import written_out


def position_below(stream: Stream, limit: Any) -> Any:
    """An int from 0 up to a positive limit, as a generator's `shuffle` and Python's `choice` draw it."""
    if stream.kind is PYTHON:
        return randrange(stream, limit)
    highest = whole(limit - 1)
    stream.lock()
    return between(
        stream.draw("random_interval", _masked, [highest], Type(INDEX)), current().index(0), highest
    )


def _masked(generator: Any, highest: int) -> int:
    is_legacy = isinstance(generator, np.random.RandomState)
    return (generator if is_legacy else np.random.RandomState(generator.bit_generator)).randint(highest + 1)


@dataclass(frozen=True, eq=False)
class _Below:
    stream: Stream

    def __varjit_trace__(self, interpreter: Any, args: Any, kwargs: Any) -> Any:
        return position_below(self.stream, *args)


@method("shuffle", PYTHON)
def shuffle(stream: Stream, items: Any, axis: Any = 0) -> None:
    if type(axis) is not int or axis != 0:
        raise NoLowering("only an array has other axes")
    stream.interpreter.call(written_out.shuffle, [items, _Below(stream)])


@method("choice", PYTHON)
def _choice(stream: Stream, items: Any) -> Any:
    return stream.interpreter.call(written_out.choice, [items, _Below(stream)])
