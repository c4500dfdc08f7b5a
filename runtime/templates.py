"""Builds a call's effects and Python result from the results of its graph, in plain Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from varjit.graph import boundary, sizes
from varjit.graph.index_map import IndexMap, evaluate_shape
from varjit.graph.sizes import Symbol
from varjit.runtime.guards import Binding, follow
from varjit.runtime.memory import strided_view


def parts(template: boundary.Template) -> Sequence[boundary.Template]:
    match template:
        case boundary.ViewResult():
            return [template.base]
        case boundary.Collection():
            return template.items
        case boundary.Call():
            return template.arguments
        case boundary.Select():
            return template.alternatives
    return []


def walk(trace: boundary.Trace) -> Iterator[boundary.Template]:
    """Each of a trace's templates, once."""
    seen: set[boundary.Template] = set()
    pending = [trace.result, *trace.effects]
    while pending:
        if (template := pending.pop()) not in seen:
            seen.add(template)
            pending += parts(template)
            yield template


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


class Assembler:
    """Made before the graph runs, because `Existing` names what was there when the call began."""

    def __init__(self, trace: boundary.Trace, binding: Binding) -> None:
        self.trace, self.symbols = trace, binding.symbols
        self.built: dict[boundary.Template, Any] = {
            template: follow(template.path, binding.values)
            for template in walk(trace)
            if isinstance(template, boundary.Existing)
        }

    def finish(self, results: Sequence[Any]) -> Any:
        """Carry out the effects and give the result. A result that owns its data is not copied."""
        for effect in self.trace.effects:
            self._get(effect, results)
        return self._get(self.trace.result, results)

    def _get(self, template: boundary.Template, results: Sequence[Any]) -> Any:
        if template not in self.built:
            self.built[template] = self._build(template, results)
        return self.built[template]

    def _build(self, template: boundary.Template, results: Sequence[Any]) -> Any:
        match template:
            case boundary.Literal(value):
                return value
            case boundary.ArrayResult(result, order):
                array = results[result]
                taken = any(array is other for other in self.built.values())
                if order == tuple(range(array.ndim)) and array.flags.owndata and not taken:
                    return array
                return array.transpose(inverse(order)).copy(order="K")
            case boundary.ScalarResult(result, kind):
                return results[result] if kind is object else kind(results[result][()])
            case boundary.ViewResult(base, order, map, varying, writeable):
                symbols = self.symbols | {symbol: int(results[result]) for symbol, result in varying}
                return view(self._get(base, results).transpose(order), map, symbols, writeable)
            case boundary.Collection(kind, items, keys):
                values = [self._get(item, results) for item in items]
                return dict(zip(keys, values)) if kind is dict else kind(values)
            case boundary.Call(function, arguments):
                return function(*[self._get(argument, results) for argument in arguments])
            case boundary.Select(result, alternatives):
                return self._get(alternatives[int(results[result])], results)
        raise TypeError(f"not a template: {template!r}")


def view(base: np.ndarray, map: IndexMap, symbols: Mapping[Symbol, int], writeable: bool) -> np.ndarray:
    """The view of `base` through a map, with the `.base` that slicing would give it."""
    shape = evaluate_shape(map.shape, symbols)
    steps = map.strides(base.strides) or map.substitute(symbols).strides(base.strides)
    assert steps is not None, "the tracer returns only views that have strides"
    strides, offset = evaluate_shape(steps[0], symbols), int(sizes.evaluate(steps[1], symbols))
    return strided_view(base, shape, strides, 0 if 0 in shape else offset, writeable)
