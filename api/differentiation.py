"""Takes derivatives while a function is being traced.

The function is traced in place, on copies of its arguments, and the ops that it appended are handed to
`graph.derivatives`. The classes here are rules for the tracer: each takes the function as its first argument.
"""

from __future__ import annotations

import contextlib
import contextvars
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from varjit.errors import CompileError
from varjit.graph import boundary, ops, sizes
from varjit.graph.core import Block, Graph, Source, Type, Var
from varjit.graph.derivatives import Budget, NotDifferentiable, Pullback, custom, differentiate
from varjit.graph.derivatives.checkpoints import checkpointed
from varjit.graph.derivatives.editing import Copier, free_symbols
from varjit.graph.derivatives.errors import no_derivative
from varjit.graph.index_map import IndexMap, axes
from varjit.graph.sizes import Symbol
from varjit.tracer.errors import Raises, Unsupported
from varjit.tracer.facts import Condition
from varjit.tracer.language import attributes, containers
from varjit.tracer.numpy_rules import conversion
from varjit.tracer.objects import Blend, Choice, Instance, Opaque, Partial, references
from varjit.tracer.values import Array, Scalar, Storage, from_size, inverse, scalar, type_of

if TYPE_CHECKING:
    from varjit.tracer.interpreter import Interpreter

Args = Sequence[Any]
Keywords = Mapping[str, Any]

_DIFFERENTIATING = contextvars.ContextVar("varjit_differentiating", default=False)


class Misuse(Exception):
    """An error of the gradient's own, as opposed to one that the function raises."""


class GradientTypeError(Misuse, TypeError):
    pass


class GradientError(Misuse, CompileError):
    pass


def _refuse(interpreter: Interpreter, cause: str, remedy: str) -> NoReturn:
    raise Raises(GradientTypeError(str(CompileError(cause, remedy, interpreter.context.source))))


def _failure(error: NotDifferentiable) -> Raises:
    return Raises(GradientError(error.cause, error.remedy, error.source))


def start_at(interpreter: Interpreter, code: types.CodeType) -> None:
    """Make a function's first line the place of errors, unless a caller's line is."""
    context = interpreter.context
    context.source = context.source or Source(code.co_filename, code.co_firstlineno)


@dataclass(frozen=True)
class Leaf:
    """The form of a number or array: its var's type, and how to present such a var as the user had it."""

    type: Type
    kind: Any
    order: tuple[int, ...] = ()

    def present(self, var: Var) -> Any:
        return Array.of(var, self.order) if self.kind is np.ndarray else scalar(var, self.kind)

    def accept(self, interpreter: Interpreter, value: Any, what: str) -> Var:
        """A cotangent for this leaf, as a var of its type."""
        value = _number(interpreter, value)
        if not _is_numeric(value):
            _refuse(interpreter, f"{what} is {_described(value)}", "give a number or an array")
        context, var = interpreter.context, conversion.as_var(value, self.type.dtype)
        shape = tuple(self.type.shape[axis] for axis in inverse(self.order))
        if var.ndim != len(shape) or any(
            context.facts.decide(Condition(a - b, "==")) is False for a, b in zip(var.shape, shape)
        ):
            _refuse(interpreter, f"{what} has shape {var.shape}", f"give one of shape {shape}")
        for mine, theirs in zip(var.shape, shape):
            context.check(Condition(mine - theirs, "=="), ValueError, f"{what} has the wrong shape")
        return context.builder.view(
            var, IndexMap(self.type.shape, IndexMap.transpose(shape, self.order).indices)
        )


def _is_numeric(value: Any) -> bool:
    return isinstance(value, (Array, np.ndarray)) or conversion.is_scalar(value)


def _described(value: Any) -> str:
    if isinstance(value, (Array, np.ndarray)):
        return f"an array of {value.dtype} with shape {conversion.extents_of(value)}"
    kind = getattr(value, "type", None) or type(value)
    return f"of type {kind.__name__}" if isinstance(kind, type) else "an object"


def _number(interpreter: Interpreter, value: Any) -> Any:
    """A number whose type depends on the path taken, as the widest of those types."""
    value = interpreter.settle(value)
    if isinstance(value, Blend):
        return value.wide
    if isinstance(value, Choice):
        options = [_number(interpreter, value.alternatives[k]) for k in value.possible]
        if all(map(conversion.is_scalar, options)):
            return interpreter.call(conversion.result_type(*options).type, [value])
    return value


def _opened(value: Any) -> tuple[Var, Leaf]:
    if conversion.is_scalar(value):
        var = conversion.as_var(value)
        return var, Leaf(var.type, type_of(value))
    array = conversion.as_array(value)
    order = array.permutation or tuple(range(array.ndim))
    var = array.read(IndexMap.transpose(array.extents, order))
    return var, Leaf(var.type, np.ndarray, order)


@dataclass(frozen=True)
class Tree:
    """The form of a nested value. A leaf that has no cotangent is None."""

    leaves: Sequence[Leaf | None]
    rebuild: Callable[[Sequence[Any]], Any]

    def present(self, vars: Sequence[Var]) -> Any:
        remaining = iter(vars)
        return self.rebuild([leaf and leaf.present(next(remaining)) for leaf in self.leaves])

    def accept(self, interpreter: Interpreter, value: Any, what: str) -> list[Var]:
        """The cotangents in a value of this structure. None stands for zeros."""
        given = list(_matched(interpreter, self.rebuild(range(len(self.leaves))), value, what))
        builder = interpreter.context.builder
        return [
            builder.full(leaf.type.shape, 0, leaf.type.dtype)
            if part is None
            else leaf.accept(interpreter, part, what)
            for leaf, part in zip(self.leaves, given, strict=True)
            if leaf
        ]

    def substitute(self, values: Mapping[Symbol, sizes.Size]) -> Tree:
        def renamed(leaf: Leaf) -> Leaf:
            shape = tuple(sizes.substitute(extent, values) for extent in leaf.type.shape)
            return Leaf(Type(leaf.type.dtype, shape), leaf.kind, leaf.order)

        return Tree([leaf and renamed(leaf) for leaf in self.leaves], self.rebuild)


def _matched(interpreter: Interpreter, model: Any, value: Any, what: str) -> Iterator[Any]:
    """The parts of a value that stand where the model has its leaves. Dicts are matched by key."""
    value = interpreter.outside.open(interpreter.settle(value))
    if isinstance(model, int):
        yield value
        return
    if isinstance(model, Instance) and isinstance(value, Instance) and value.type is model.type:
        value = {name: attributes.load(interpreter, value, name) for name in model.fields}
    model = model.fields if isinstance(model, Instance) else model
    if isinstance(model, dict) and isinstance(value, dict) and model.keys() == value.keys():
        model, value = list(model.values()), [value[key] for key in model]
    if isinstance(model, dict) or not isinstance(value, (tuple, list)) or len(value) != len(model):
        _refuse(interpreter, f"{what} has the wrong structure", "match that of the value it belongs to")
    for part, given in zip(model, value):
        yield from _matched(interpreter, part, given, what)


def _flattened(interpreter: Interpreter, value: Any) -> tuple[list[Var], Tree]:
    """The floats in a nested value, and its form."""
    leaves, rebuild = containers.leaves(interpreter, value)
    numbers = [_number(interpreter, leaf) for leaf in leaves]
    opened = [_opened(n) if _is_numeric(n) and conversion.dtype_of(n).kind in "fc" else None for n in numbers]
    return [pair[0] for pair in opened if pair], Tree([pair and pair[1] for pair in opened], rebuild)


class Recording:
    """One traced call of a function, ready to be differentiated with respect to some of its arguments."""

    def __init__(
        self, interpreter: Interpreter, function: Any, args: Args, kwargs: Keywords, positions: Sequence[int]
    ) -> None:
        self.interpreter, self.context, self.builder = (
            interpreter,
            interpreter.context,
            interpreter.context.builder,
        )
        self._copies: dict[Storage, Storage] = {}
        for position in positions:
            _require_floats(interpreter, args[position], f"argument {position}")
        given, self.tree = _flattened(interpreter, tuple(args[position] for position in positions))
        # Vars of their own, with no known value: nothing else that holds these arrays is differentiated.
        self.inputs = [self.builder.emit(ops.View(IndexMap.identity(v.shape)), [v]).outputs[0] for v in given]
        for var in self.inputs:
            var.value = None
        chosen = dict(zip(positions, self.tree.present(self.inputs)))
        own = [chosen[k] if k in chosen else self._copy(value) for k, value in enumerate(args)]
        named = {name: self._copy(value) for name, value in kwargs.items()}
        self.start, before = len(self.builder.block.ops), self.context.snapshot()
        with _differentiating(), interpreter.holding((args, dict(kwargs))):
            self.value = interpreter.call(function, own, named)
        self._leave_objects_unwritten([args, dict(kwargs)], self.context.written_since(before))

    def _copy(self, argument: Any) -> Any:
        """New arrays and containers with the same contents. Views of one array stay views of one."""

        def copied(array: Array) -> Array:
            storage = array.storage
            if storage not in self._copies:
                self._copies[storage] = Storage(storage.var, None, storage.layout, storage.strides)
                self._copies[storage].owner = Array(
                    self._copies[storage], storage.owner.map, storage.owner.writeable
                )
            twin = self._copies[storage]
            return twin.owner if array is storage.owner else Array(twin, array.map, array.writeable)

        if isinstance(argument, Instance) and argument.path:
            return argument
        leaves, rebuild = containers.leaves(self.interpreter, argument)
        return rebuild([copied(leaf) if isinstance(leaf, Array) else leaf for leaf in leaves])

    def _leave_objects_unwritten(self, arguments: Any, written: Mapping[Storage, Var]) -> None:
        """Take back the writes to arrays that were reached through an argument's attributes."""
        reached = list(references(arguments))
        paths = [value.path for value in reached if isinstance(value, Instance) and value.path]
        storages = {value.storage for value in reached if isinstance(value, Array)}
        undone = [s for s in written if s in storages or any(step in paths for step in _steps(s.origin))]
        if undone:
            self.value = self._copy(self.value)
        for storage in undone:
            storage.var = written[storage]

    def split_aux(self, has_aux: bool) -> tuple[Any, Any]:
        value = self.interpreter.plain(self.value) if has_aux else (self.value, None)
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            cause = f"with has_aux, the function must return a pair, but its result is {_described(value)}"
            _refuse(self.interpreter, cause, "return (result, aux)")
        for leaf in containers.leaves(self.interpreter, value[0])[0]:
            if isinstance(leaf, Opaque) and leaf.var.owner:
                raise _failure(no_derivative(leaf.var.owner))
        return value[0], value[1]

    def pullback(self, outputs: Sequence[Var], memory_budget: int | None) -> Pullback:
        facts, region, budget = self.context.facts, Block([], self.builder.block.ops[self.start :]), None
        if memory_budget is not None:
            known = {s: facts.specialise(s) for s in free_symbols(region) if s in facts.samples}
            budget = Budget(memory_budget, _temporary_bytes, known)
        try:
            pullback = differentiate(self.builder, self.start, self.inputs, outputs, budget)
        except NotDifferentiable as error:
            raise _failure(error) from None
        if not _DIFFERENTIATING.get():
            custom.dissolve(self.builder.block, self.start)
            custom.dissolve(pullback.backward)
        return pullback


def _require_floats(interpreter: Interpreter, value: Any, what: str, kinds: str = "fc") -> None:
    leaves, _ = containers.leaves(interpreter, value)
    for leaf in (_number(interpreter, leaf) for leaf in leaves if leaf is not None):
        if not _is_numeric(leaf) or conversion.dtype_of(leaf).kind not in kinds:
            verb = "is" if leaves[0] is value else "holds a value that is"
            _refuse(
                interpreter, f"{what} {verb} {_described(leaf)}, which has no derivative", "use floats there"
            )


def _temporary_bytes(graph: Graph) -> int:
    from varjit.compiler import temporary_bytes

    return int(sizes.evaluate(temporary_bytes(graph), {}))


def _steps(path: boundary.Path | None) -> Iterator[boundary.Path]:
    while isinstance(path, (boundary.Attribute, boundary.Item)):
        yield (path := path.parent)


@contextlib.contextmanager
def _differentiating() -> Iterator[None]:
    token = _DIFFERENTIATING.set(True)
    try:
        yield
    finally:
        _DIFFERENTIATING.reset(token)


@dataclass(frozen=True)
class Gradient:
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool
    memory_budget: int | None

    def __varjit_trace__(self, interpreter: Interpreter, given: Args, kwargs: Keywords) -> Any:
        function, *args = given
        numbers = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        if not all(-len(args) <= number < len(args) for number in numbers):
            cause = f"argnums is {self.argnums}, but the call has {len(args)} positional arguments"
            _refuse(interpreter, cause, "pass what is differentiated by position")
        positions = [number % len(args) for number in numbers]
        if len(set(positions)) < len(positions):
            _refuse(interpreter, f"argnums is {self.argnums}, which names an argument twice", "name it once")
        recording = Recording(interpreter, function, args, kwargs, positions)
        value, aux = recording.split_aux(self.has_aux)
        number, builder = _number(interpreter, value), interpreter.context.builder
        if (
            not _is_numeric(number)
            or conversion.extents_of(number)
            or conversion.dtype_of(number).kind != "f"
        ):
            made = number.read().owner if isinstance(number, (Array, Scalar)) else None
            interpreter.context.source = (made and made.source) or interpreter.context.source
            cause = f"a gradient needs a real scalar result, but this one is {_described(number)}"
            _refuse(interpreter, cause, "reduce it to one float, or use has_aux or vjp")
        result = conversion.as_var(number)
        pullback = recording.pullback([result], self.memory_budget)
        gradients = recording.tree.present(pullback(builder, [builder.constant(1, result.dtype)]))
        gradient = gradients if isinstance(self.argnums, tuple) else gradients[0]
        if self.with_value:
            return ((value, aux) if self.has_aux else value), gradient
        return (gradient, aux) if self.has_aux else gradient


@dataclass(frozen=True, eq=False)
class _PullbackHere:
    """The pullback of a `vjp` that was taken in this trace."""

    pullback: Pullback
    results: Tree
    arguments: Tree

    def __varjit_trace__(self, interpreter: Interpreter, args: Args, kwargs: Keywords) -> Any:
        if len(args) != 1 or kwargs:
            _refuse(interpreter, "a pullback takes one argument", "pass a cotangent shaped like the result")
        cotangents = self.results.accept(interpreter, args[0], "the cotangent")
        return self.arguments.present(self.pullback(interpreter.context.builder, cotangents))


def _linearised(
    interpreter: Interpreter, function: Any, primals: Args, has_aux: bool, memory_budget: int | None
) -> tuple[Any, Any, _PullbackHere]:
    recording = Recording(interpreter, function, primals, {}, range(len(primals)))
    value, aux = recording.split_aux(has_aux)
    _require_floats(interpreter, value, "the result", "biufc")
    outputs, results = _flattened(interpreter, value)
    return value, aux, _PullbackHere(recording.pullback(outputs, memory_budget), results, recording.tree)


def vjp(
    interpreter: Interpreter, function: Any, primals: Args, has_aux: bool, memory_budget: int | None
) -> Any:
    value, aux, pullback = _linearised(interpreter, function, primals, has_aux, memory_budget)
    return (value, Partial(pullback, ()), aux) if has_aux else (value, Partial(pullback, ()))


@dataclass(frozen=True)
class ForwardPass:
    """The first half of a `vjp` from Python. Gives the result, aux, the second half and what that needs."""

    has_aux: bool
    memory_budget: int | None

    def __varjit_trace__(self, interpreter: Interpreter, given: Args, kwargs: Keywords) -> Any:
        value, aux, here = _linearised(interpreter, given[0], given[1:], self.has_aux, self.memory_budget)
        backward = here.pullback.backward
        vars, symbols = [var for var in backward.free_vars() if var.value is None], free_symbols(backward)
        saved = (*map(Array.of, vars), *map(from_size, symbols))
        return value, aux, BackwardPass(here, vars, symbols), saved


@dataclass(frozen=True, eq=False)
class BackwardPass:
    """Copies a pullback into another trace, whose arguments are what `ForwardPass` saved and a cotangent."""

    origin: _PullbackHere
    vars: Sequence[Var]
    symbols: Sequence[Symbol]

    def __varjit_trace__(self, interpreter: Interpreter, given: Args, kwargs: Keywords) -> Any:
        builder, backward, (_, saved, *args) = (
            interpreter.context.builder,
            self.origin.pullback.backward,
            given,
        )
        copier = Copier(builder)
        copier.symbols.update(zip(self.symbols, map(conversion.as_size, saved[len(self.vars) :])))
        copier.vars.update(
            (var, builder.constant(var.value)) for var in backward.free_vars() if var.value is not None
        )
        for var, array in zip(self.vars, saved):
            shape = copier.copy_type(var.type).shape
            copier.vars[var] = builder.view(array.read(), IndexMap(shape, axes(shape)))
        trees = (tree.substitute(copier.symbols) for tree in (self.origin.results, self.origin.arguments))
        pullback = Pullback(copier.copy_block(backward))
        return _PullbackHere(pullback, *trees).__varjit_trace__(interpreter, args, kwargs)


@dataclass(frozen=True)
class Checkpoint:
    def __varjit_trace__(self, interpreter: Interpreter, given: Args, kwargs: Keywords) -> Any:
        builder = interpreter.context.builder
        start = len(builder.block.ops)
        value = interpreter.call(given[0], given[1:], kwargs)
        if _DIFFERENTIATING.get():
            builder.block.ops[start:] = checkpointed(builder.graph, builder.block.ops[start:])
        return value


def with_derivative(interpreter: Interpreter, forward: Callable[..., Any], backward: Any, args: Args) -> Any:
    """`forward(*args)`, with `backward(cotangent, result, *args)` giving the arguments' cotangents."""
    if not _DIFFERENTIATING.get():
        return forward(*args)
    builder, label = interpreter.context.builder, getattr(backward, "__name__", "the derivative")
    inputs, arguments = _flattened(interpreter, tuple(args))
    with builder.inside(Block()) as computing:
        value = forward(*args)
        computing.results, results = _flattened(interpreter, value)
    if not inputs or not computing.results:
        builder.block.ops += computing.ops
        return value
    if len(computing.results) < len(results.leaves):
        raise Unsupported(
            "a custom op with a derivative has a result that is not a float", "split the op in two"
        )
    count = len(computing.results)
    rule = builder.new_block([var.type for var in computing.results] * 2)
    with builder.inside(rule):
        given = results.present(rule.parameters[:count]), results.present(rule.parameters[count:])
        _, returned = interpreter.subgraph(backward, (*given, *args), {}, rule)
        is_bare = len(args) == 1 and not isinstance(interpreter.plain(returned), (tuple, list))
        rule.results = arguments.accept(
            interpreter, (returned,) if is_bare else returned, f"what {label} returns"
        )
    return results.present(builder.emit(custom.Custom(label), inputs, [computing, rule]).outputs)
