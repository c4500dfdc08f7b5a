"""Users' own ops, and functions that stay in Python.

A custom op is not a new primitive. It traces to the ops of its scalar form, or to a host call whose
outputs have the types that its inference gives, so every pass and exporter already knows what to do.
"""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast, overload

import numpy as np

from varjit.graph.core import Type, Var
from varjit.graph.sizes import Expression, Size, Symbol
from varjit.tracer.context import current
from varjit.tracer.errors import Unsupported, as_the_function
from varjit.tracer.host import host_calls
from varjit.tracer.host.rehearsal import Expectation
from varjit.tracer.host.result_types import ResultType
from varjit.tracer.numpy_rules import conversion
from varjit.tracer.numpy_rules.broadcasting import broadcast_shapes
from varjit.tracer.objects import is_concrete
from varjit.tracer.scalar_forms import map_elements
from varjit.tracer.values import Array, Scalar
from varjit.wrappers import Wrapper

P = ParamSpec("P")
R = TypeVar("R")
Function = Callable[..., Any]


class _Declared(NamedTuple):
    """One result, as inference gives it. An extent of None depends on the data."""

    shape: tuple[Size | None, ...]
    dtype: np.dtype[Any]

    def fits(self, array: np.ndarray) -> bool:
        extents = all(want is None or want == got for want, got in zip(self.shape, array.shape))
        return array.dtype == self.dtype and array.ndim == len(self.shape) and extents


class _Inferred(NamedTuple):
    results: list[_Declared]
    is_tuple: bool

    def split(self, result: Any) -> Sequence[Any]:
        return result if self.is_tuple and isinstance(result, (tuple, list)) else [result]

    def join(self, values: Sequence[Any]) -> Any:
        return tuple(values) if self.is_tuple else values[0]


class _Marked(Wrapper[P, R]):
    def __init__(self, function: Callable[P, R]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__!r}")
        self.__name__ = type(function).__name__
        functools.update_wrapper(cast(Any, self), function, updated=())


class HostFunction(_Marked[P, R]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.__wrapped__(*args, **kwargs)

    def __varjit_trace__(self, interpreter: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return interpreter.host_call(self.__wrapped__, args, kwargs)


def host_call(function: Callable[P, R], /) -> HostFunction[P, R]:
    """Marks a function that is never traced: it runs in Python at its place in the program."""
    return HostFunction(function)


class CustomOp(_Marked[P, R]):
    def __init__(
        self,
        function: Callable[P, R],
        infer: Function | None,
        scalar: Function | None,
        derivative: Function | None,
    ) -> None:
        super().__init__(function)
        if infer is None and (scalar or derivative):
            raise TypeError(f"custom op {self.__name__}: a scalar form or a derivative needs infer too")
        self.infer, self.scalar, self.derivative = infer, scalar, derivative
        self._signature = inspect.signature(function) if isinstance(function, types.FunctionType) else None

    def _positional(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Keywords and defaults as positions, which is how the op's other functions take them."""
        if self._signature is None:
            if kwargs:
                raise TypeError(f"custom op {self.__name__} takes no keywords")
            return tuple(args)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(f"custom op {self.__name__} cannot have keyword-only parameters")
        return bound.args

    def _infer(
        self, args: Sequence[Any], size: Callable[[Size], Size] = lambda size: size
    ) -> _Inferred | None:
        answer = self.infer(*(_described(value, size) for value in args)) if self.infer else None
        if answer is None:
            return None
        is_tuple = isinstance(answer, list)
        return _Inferred([self._read(one) for one in (answer if is_tuple else [answer])], is_tuple)

    def _read(self, answer: Any) -> _Declared:
        try:
            shape, dtype = (answer.shape, answer.dtype) if hasattr(answer, "dtype") else answer
            extents = tuple(n if n is None or isinstance(n, Expression) else operator.index(n) for n in shape)
            if np.dtype(dtype).kind in "biufc" and not any(isinstance(n, int) and n < 0 for n in extents):
                return _Declared(extents, np.dtype(dtype))
        except (TypeError, ValueError):
            pass
        expected = "(shape, numeric dtype), a list of those, or None"
        raise TypeError(f"custom op {self.__name__}: infer returned {answer!r}; expected {expected}")

    def _checked(self, result: Any, inferred: _Inferred) -> list[np.ndarray]:
        arrays, declared = [np.asarray(value) for value in inferred.split(result)], inferred.results
        if len(arrays) != len(declared) or not all(map(_Declared.fits, declared, arrays)):
            got = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
            want = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in declared)
            raise TypeError(f"custom op {self.__name__} returned {got}, but its infer gave {want}")
        return arrays

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        given = self._positional(args, kwargs)
        return (
            current().supervisor.call_function(self, *given)
            if conversion.is_traced(given)
            else self._run(given)
        )

    def _run(self, args: Sequence[Any]) -> Any:
        result, inferred = cast(Function, self.__wrapped__)(*args), self._infer(args)
        if inferred is None:
            return result
        # Compiled, each result is a new C-ordered array or a scalar, so it is here too.
        arrays = [value for value in args if isinstance(value, np.ndarray)]
        results = [
            np.array(a, order="C", copy=any(np.may_share_memory(a, b) for b in arrays) or None)
            for a in self._checked(result, inferred)
        ]
        return inferred.join([array if array.ndim else array[()] for array in results])

    def __varjit_trace__(self, interpreter: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args = self._positional(args, kwargs)
        forward = functools.partial(self._forward, interpreter)
        if self.derivative is None:
            return forward(*args)
        from varjit.gradients.custom import with_derivative

        return with_derivative(interpreter, forward, self.derivative, args)

    def _infer_traced(self, args: Sequence[Any]) -> _Inferred | None:
        try:
            return self._infer(args)
        except Exception:
            # Inference that compares sizes, or hands them to NumPy, needs their values.
            with as_the_function():
                return self._infer(args, current().facts.specialise)

    def _forward(self, interpreter: Any, *args: Any) -> Any:
        is_plain = all(isinstance(value, (Array, Scalar)) or is_concrete(value) for value in args)
        inferred = self._infer_traced(args) if is_plain else None
        if inferred is None:
            return interpreter.host_call(self, args, {})
        results = (
            self._fuse(interpreter, args, inferred)
            if self.scalar
            else self._call_host(interpreter, args, inferred)
        )
        return inferred.join([conversion.result(var) for var in results])

    def _fuse(self, interpreter: Any, args: Sequence[Any], inferred: _Inferred) -> Sequence[Var]:
        context = current()
        shape = broadcast_shapes(*(value.extents for value in args if isinstance(value, Array)))
        for extents, _ in inferred.results:
            same = (
                want is None or context.facts.ensure_equal(want, got) for want, got in zip(extents, shape)
            )
            if len(extents) != len(shape) or not all(same):
                raise Unsupported(
                    f"custom op {self.__name__} has a scalar form, which gives the shape {list(shape)}, "
                    f"but its infer gave {list(extents)}"
                )

        def element(*values: Any) -> list[Var]:
            result = interpreter.call(self.scalar, values, {})
            parts = zip(result if inferred.is_tuple else [result], inferred.results, strict=True)
            return [conversion.as_var(interpreter.call(dtype.type, [part], {})) for part, (_, dtype) in parts]

        return map_elements(element, args, shape)

    def _call_host(self, interpreter: Any, args: Sequence[Any], inferred: _Inferred) -> Sequence[Var]:
        varying: list[Symbol] = []
        outputs = []
        for shape, dtype in inferred.results:
            extents = tuple(Symbol("count") if extent is None else extent for extent in shape)
            varying += [
                new for new, extent in zip(extents, shape) if extent is None and isinstance(new, Symbol)
            ]
            outputs.append(Type(dtype, extents))

        def flatten(result: Any) -> tuple[list[Any], bool]:
            return [None] * len(outputs) if result is None else [*inferred.split(result)], True

        result_type = ResultType(outputs, flatten, lambda vars: [next(vars) for _ in outputs], varying)
        if not inferred.is_tuple:
            ((shape, dtype),) = inferred.results
            result_type.exact = (np.ndarray if shape else dtype.type), tuple(range(len(shape)))
        expected = Expectation(result_type, is_pure=True, borrows=True)
        return host_calls.call_as_expected(interpreter, self, args, {}, expected)


def _described(value: Any, size: Callable[[Size], Size]) -> Any:
    """An argument as inference sees it: an int is itself, and an array or other number is only its type."""
    if isinstance(value, Scalar) and value.type is int:
        return size(conversion.as_size(value))
    if isinstance(value, (Array, Scalar)):
        return Type(value.dtype, tuple(map(size, value.extents)))
    if isinstance(value, (np.ndarray, np.number, np.bool_, float, complex)):
        return Type(np.result_type(value), np.shape(value))
    return value


@overload
def custom_op(
    function: Callable[P, R],
    /,
    *,
    infer: Function | None = ...,
    scalar: Function | None = ...,
    derivative: Function | None = ...,
) -> CustomOp[P, R]: ...
@overload
def custom_op(
    *, infer: Function | None = ..., scalar: Function | None = ..., derivative: Function | None = ...
) -> Callable[[Callable[P, R]], CustomOp[P, R]]: ...
def custom_op(
    function: Any = None, /, *, infer: Any = None, scalar: Any = None, derivative: Any = None
) -> Any:
    """Defines an op by a NumPy function that has no side effects.

    `infer(*args)` sees each array's `.shape` and `.dtype`, and gives the result's `(shape, dtype)`, a
    list of those, or None for unknown. `scalar(*elements)` gives one element of the result, and is
    compiled and fused in the function's place. `derivative(cotangent, result, *args)` gives a cotangent,
    or None, for each argument.
    """
    if function is None:
        return functools.partial(custom_op, infer=infer, scalar=scalar, derivative=derivative)
    return CustomOp(function, infer, scalar, derivative)
