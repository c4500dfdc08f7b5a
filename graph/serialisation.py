"""A graph as JSON values and blobs of bytes, in the vocabulary of archive format 1 (docs/export.md).

Every word that reaches a file is spelled out in a table here, never taken from the name of a class, field
or module. So a rename inside varjit changes the right side of a row and no file. Rows may be added, but
not removed or given another meaning: tests/api/export/format_1.vj holds one of each.

A file holds no type that can be inferred. The reader trusts nothing: it checks the form of each value,
infers the types again and verifies the graph. That makes a graph well formed, not safe to run natively.
"""

from __future__ import annotations

import builtins
import itertools
import math
import os
import string
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from varjit.graph import ops, sizes
from varjit.graph.builder import Builder
from varjit.graph.core import INDEX, Block, Graph, GraphError, Op, Primitive, Source, Type, Var
from varjit.graph.errors import Refusal
from varjit.graph.index_map import IndexMap, axes, lookup
from varjit.graph.sizes import Shape, Size, Symbol
from varjit.graph.verifier import verify

MAX_OPS = 200_000
MAX_NESTING = 32
MAX_AXES = 64
MAX_SIZE_PARTS = 2048
"""How many numbers and factors one size may have, as written and once multiplied out."""

T = TypeVar("T")


class FormatError(ValueError):
    """A file is not what the format describes."""


class NotExportable(Refusal):
    """A format cannot express part of a program."""


class _Row(NamedTuple):
    primitive: type[Primitive]
    inputs: range
    fields: Mapping[str, tuple[str, str]] = {}
    """For each key in the file, the primitive's field and the method that reads or writes it."""
    blocks: int = 0


_NONE, _ONE, _TWO = range(1), range(1, 2), range(2, 3)
_ONE_OR_MORE, _TWO_OR_MORE = range(1, MAX_OPS), range(2, MAX_OPS)
_DTYPE, _SHAPE, _MAP = {"dtype": ("dtype", "dtype")}, {"shape": ("shape", "shape")}, {"map": ("map", "map")}
_FUNCTION, _AXIS = {"function": ("function", "function")}, {"axis": ("axis", "integer")}
_OUTPUTS, _VARYING = {"outputs": ("outputs", "types")}, {"varying": ("varying", "symbols")}

OPS = {
    "constant": _Row(ops.Constant, _NONE, {**_DTYPE, **_SHAPE, "data": ("data", "blob")}),
    "empty": _Row(ops.Empty, _NONE, _DTYPE | _SHAPE),
    "index": _Row(ops.Index, _NONE, _MAP),
    "elementwise": _Row(ops.Elementwise, _ONE_OR_MORE, _FUNCTION),
    "cast": _Row(ops.Cast, _ONE, _DTYPE),
    "bitcast": _Row(ops.Bitcast, _ONE, _DTYPE),
    "view": _Row(ops.View, _ONE_OR_MORE, _MAP),
    "update": _Row(ops.Update, _TWO_OR_MORE, {**_MAP, "combine": ("combine", "function?")}),
    "concatenate": _Row(ops.Concatenate, _ONE_OR_MORE, _AXIS),
    "reduce": _Row(ops.Reduce, _ONE, {**_FUNCTION, "axes": ("axes", "integers")}),
    "arg_reduce": _Row(ops.ArgReduce, _ONE, _FUNCTION | _AXIS),
    "scan": _Row(ops.Scan, _ONE, _FUNCTION | _AXIS),
    "matrix_product": _Row(ops.MatrixProduct, _TWO),
    "nonzero": _Row(ops.Nonzero, _ONE, {"count": ("count", "symbol")}),
    "search_sorted": _Row(ops.SearchSorted, _TWO, {"side": ("side", "side")}),
    "sort": _Row(ops.Sort, _ONE, {"positions": ("positions", "flag"), "stable": ("stable", "flag")}),
    "if": _Row(ops.If, _ONE, {**_OUTPUTS, **_VARYING, "checkpoint": ("checkpoint", "flag")}, blocks=2),
    "loop": _Row(
        ops.Loop, _ONE_OR_MORE, {"index": ("index", "symbol"), "count": ("count", "size?"), **_VARYING}, 1
    ),
    "bind": _Row(ops.Bind, _ONE, {"symbol": ("symbol", "symbol")}),
    "check": _Row(
        ops.Check,
        _ONE_OR_MORE,
        {
            "exception": ("exception", "exception"),
            "message": ("message", "message"),
            "deferrable": ("deferrable", "flag"),
        },
    ),
    "ufunc": _Row(
        ops.NativeLoop,
        _ONE_OR_MORE,
        {
            "library": ("module", "library"),
            "function": ("function", "text"),
            "reports_invalid": ("reports_invalid", "flag"),
            **_OUTPUTS,
        },
    ),
}

_FUNCTION_NAMES = """
    absolute add add_overflows arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and
    bitwise_count bitwise_or bitwise_xor cbrt ceil chain_multiply complex conjugate copysign cos cosh
    deg2rad degrees divide equal erf erfc exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod
    gcd greater greater_equal heaviside hypot imag invert isfinite isinf isnan lcm ldexp left_shift less
    less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor
    maximum minimum multiply multiply_overflows negative nextafter not_equal positive power rad2deg radians
    real reciprocal remainder right_shift rint sign signbit sin sinh spacing sqrt square subtract
    subtract_overflows tan tanh trunc where
"""
FUNCTIONS = {name: name for name in _FUNCTION_NAMES.split()}

_DTYPE_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
)
DTYPES = {name: np.dtype(name) for name in _DTYPE_NAMES.split()}

_EXCEPTION_NAMES = """
    ArithmeticError AssertionError AttributeError Exception FloatingPointError IndexError KeyError
    LookupError MemoryError NameError NotImplementedError OverflowError RuntimeError StopIteration TypeError
    UnboundLocalError ValueError ZeroDivisionError
"""
EXCEPTIONS: dict[str, type[BaseException]] = {
    **{name: getattr(builtins, name) for name in _EXCEPTION_NAMES.split()},
    "LinAlgError": np.linalg.LinAlgError,
}

LIBRARIES = {
    "numpy": "numpy",
    "numpy.linalg": "numpy.linalg._umath_linalg",
    "numpy.fft": "numpy.fft._pocketfft_umath",
    "scipy.special": "scipy.special",
}
"""The only modules that reading a file may import."""

_ALIASES = {"numpy._core.umath": "numpy", "scipy.special._ufuncs": "scipy.special"}
_COMPOUNDS = {"quotient": sizes.Quotient, "minimum": sizes.Minimum, "maximum": sizes.Maximum}
_OP_NAMES = {row.primitive: name for name, row in OPS.items()}


def expect(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise FormatError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def look_up(table: Mapping[str, T], word: Any, what: str) -> T:
    if expect(word, str) not in table:
        raise FormatError(f"unknown {what} {word[:40]!r}; a later varjit may have written it")
    return table[word]


def pick(items: Sequence[T], position: Any, what: str) -> T:
    if not 0 <= expect(position, int) < len(items):
        raise FormatError(f"there is no {what} {position}")
    return items[position]


def word_for(table: Mapping[str, Any], value: Any, what: str) -> str:
    for word, candidate in table.items():
        if candidate == value:
            return word
    raise NotExportable(f"the {what} {value} cannot be exported")


def within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise FormatError(f"past the limit of {limit:,} {what}")


def write_graph(graph: Graph, blobs: list[bytes]) -> dict[str, Any]:
    """The graph as a JSON object, whose constants are appended to `blobs`. Layouts are not kept."""
    return _Writer(blobs).graph(graph)


def read_graph(record: Any, blobs: Sequence[bytes]) -> Graph:
    """The verified graph that `write_graph` described. Raises `FormatError`."""
    try:
        graph = _Reader(blobs).graph(record)
        verify(graph)
    except FormatError:
        raise
    except (GraphError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"its graph is malformed: {type(error).__name__}: {error!s:.300}") from error
    return graph


class _Writer:
    def __init__(self, blobs: list[bytes]) -> None:
        self.blobs = blobs
        self.numbers: dict[Var, int] = {}
        self.references: dict[Symbol, list[Any]] = {}
        self.declarations: dict[Symbol, dict[str, Any]] = {}
        self.placeholders: dict[Size, list[Any]] = {}
        self.lookups = 0

    def graph(self, graph: Graph) -> dict[str, Any]:
        record = {
            "name": graph.name,
            "body": self.block(graph.body),
            "parameter_symbols": [self.field("symbol?", var.symbol) for var in graph.parameters],
            "written": [graph.parameters.index(var) for var in graph.written],
            "assumptions": self.shape(graph.assumptions),
        }
        # In order of creation, which proofs depend on, and in which a bound names only earlier symbols.
        ordered = sorted(self.references, key=lambda symbol: symbol.key)
        for position, symbol in enumerate(ordered):
            self.references[symbol].append(position)
        return {**record, "symbols": [self.declarations[symbol] for symbol in ordered]}

    def block(self, block: Block) -> dict[str, Any]:
        parameters = [{"name": name, **self.type(var.type)} for var, name in self.define(block.parameters)]
        body = [self.op(op) for op in block.ops]
        return {"parameters": parameters, "ops": body, "results": [self.numbers[v] for v in block.results]}

    def define(self, vars: Sequence[Var]) -> list[tuple[Var, str | None]]:
        self.numbers.update(zip(vars, itertools.count(len(self.numbers))))
        return [(var, var.name) for var in vars]

    def op(self, op: Op) -> dict[str, Any]:
        if type(op.primitive) not in _OP_NAMES:
            raise NotExportable(f"an archive cannot hold {op.name}", source=op.source)
        name = _OP_NAMES[type(op.primitive)]
        record: dict[str, Any] = {"op": name, "inputs": [self.numbers[var] for var in op.inputs]}
        self.lookups = len(op.inputs)
        try:
            for key, (field, kind) in OPS[name].fields.items():
                record[key] = self.field(kind, getattr(op.primitive, field))
        except NotExportable as error:
            raise NotExportable(error.cause, source=op.source) from None
        if op.blocks:
            record["blocks"] = [self.block(block) for block in op.blocks]
        if any(names := [name for _, name in self.define(op.outputs)]):
            record["names"] = names
        if op.source:
            record["source"] = [os.path.basename(op.source.file), op.source.line]
        return record

    def field(self, kind: str, value: Any) -> Any:
        return None if value is None else getattr(self, kind.removesuffix("?"))(value)

    text = side = staticmethod(str)
    integer = staticmethod(int)
    flag = staticmethod(bool)

    def integers(self, values: Sequence[int]) -> list[int]:
        return [int(value) for value in values]

    def blob(self, data: bytes) -> int:
        self.blobs.append(data)
        return len(self.blobs) - 1

    def dtype(self, dtype: np.dtype[Any]) -> str:
        return word_for(DTYPES, dtype, "dtype")

    def function(self, name: str) -> str:
        return word_for(FUNCTIONS, name, "function")

    def library(self, module: str) -> str:
        return word_for(LIBRARIES, _ALIASES.get(module, module), "ufuncs of")

    def exception(self, exception: type[BaseException]) -> str:
        """The nearest base class that needs no import of the user's code."""
        known = (base for base in exception.__mro__ if base in EXCEPTIONS.values())
        return word_for(EXCEPTIONS, next(known, Exception), "exception")

    def message(self, message: str) -> list[str | int]:
        return message_parts(message)

    def type(self, type: Type) -> dict[str, Any]:
        return {"dtype": self.dtype(type.dtype), "shape": self.shape(type.shape)}

    def types(self, types: Sequence[Type]) -> list[Any]:
        return [self.type(type) for type in types]

    def symbol(self, symbol: Symbol) -> list[Any]:
        if symbol not in self.references:
            self.references[symbol] = ["symbol"]
            lower, upper = self.field("size?", symbol.lower), self.field("size?", symbol.upper)
            self.declarations[symbol] = {"name": symbol.name, "lower": lower, "upper": upper}
        return self.references[symbol]

    def symbols(self, symbols: Sequence[Symbol]) -> list[Any]:
        return [self.symbol(symbol) for symbol in symbols]

    def shape(self, shape: Sequence[Size]) -> list[Any]:
        return [self.size(size) for size in shape]

    def size(self, size: Size) -> Any:
        if isinstance(size, sizes.Placeholder):
            return self.placeholders[size]
        if isinstance(size, Symbol):
            return self.symbol(size)
        if isinstance(size, sizes.Compound):
            return [word_for(_COMPOUNDS, type(size), "size"), self.size(size.left), self.size(size.right)]
        if isinstance(size, sizes.Expression):
            return ["sum", *([int(scale), *self.shape(factors)] for factors, scale in sizes.terms_of(size))]
        return int(size)

    def map(self, map: IndexMap) -> dict[str, Any]:
        self.placeholders = {axis: ["axis", k] for k, axis in enumerate(axes(map.shape))}
        self.placeholders.update({lookup(k): ["lookup", k] for k in range(self.lookups)})
        return {"shape": self.shape(map.shape), "indices": self.shape(map.indices)}


def message_parts(message: str) -> list[str | int]:
    """A check's message as its pieces of text and the positions of the details between them."""
    parts: list[str | int] = []
    automatic = itertools.count()
    for text, detail, _, _ in string.Formatter().parse(message):
        parts += [text] if text else []
        parts += [] if detail is None else [int(detail) if detail else next(automatic)]
    return parts


class _Reader:
    def __init__(self, blobs: Sequence[bytes]) -> None:
        self.blobs = blobs
        self.vars: list[Var] = []
        self.declared: list[Symbol] = []
        self.placeholders: dict[str, Sequence[Size]] = {}
        self.op_count = self.size_parts = 0
        self.spare_inputs = 0
        """How many inputs the current op has beyond those it must: its lookups, or a check's details."""

    def graph(self, record: Any) -> Graph:
        self.builder = Builder(self.text(record["name"]))
        within(len(expect(record["symbols"], list)), MAX_OPS, "symbols")
        for item in record["symbols"]:
            bounds = self.field("size?", item["lower"]), self.field("size?", item["upper"])
            self.declared.append(Symbol(self.text(item["name"]), *bounds))
            # Bounds that multiply earlier ones would soon have millions of digits.
            if any(2**512 < abs(end) < math.inf for end in self.declared[-1].interval):
                raise FormatError("a symbol's bounds are too large")
        body = record["body"]
        for item, given in zip(expect(body["parameters"], list), record["parameter_symbols"], strict=True):
            type, symbol = self.type(item), self.field("symbol?", given)
            if symbol is not None and type != Type(INDEX):
                raise FormatError("only an int64 scalar can give a symbol its value")
            self.vars.append(self.builder.parameter(type, self.field("text?", item["name"]), symbol=symbol))
        graph = self.builder.graph
        graph.assumptions = [self.size(size) for size in expect(record["assumptions"], list)]
        ends = [bound for s in graph.symbols for bound in (s.lower, s.upper) if bound is not None]
        if not sizes.symbols_of(ends).issubset(graph.symbols):
            raise FormatError("the bounds of a parameter's symbol may name only other such symbols")
        results = self.contents(body, 0)
        written = [pick(graph.parameters, k, "parameter") for k in expect(record["written"], list)]
        count = max(len(results) - len(written), 0)
        return self.builder.finish(results[:count], list(zip(written, results[count:], strict=True)))

    def block(self, record: Any, depth: int) -> Block:
        within(depth, MAX_NESTING, "nested blocks")
        block = self.builder.new_block(self.types(record["parameters"]))
        for var, item in zip(block.parameters, record["parameters"]):
            var.name = self.field("text?", item["name"])
        self.vars += block.parameters
        with self.builder.inside(block):
            block.results = self.contents(record, depth)
        return block

    def contents(self, record: Any, depth: int) -> list[Var]:
        self.op_count += len(expect(record["ops"], list))
        within(self.op_count, MAX_OPS, "ops")
        for op in record["ops"]:
            self.op(op, depth)
        return self.operands(record["results"])

    def operands(self, numbers: Any) -> list[Var]:
        return [pick(self.vars, number, "var") for number in expect(numbers, list)]

    def op(self, record: Any, depth: int) -> None:
        row, inputs = look_up(OPS, record["op"], "op"), self.operands(record["inputs"])
        if len(inputs) not in row.inputs or len(record.get("blocks", ())) != row.blocks:
            raise FormatError(f"an op {record['op']!r} has the wrong number of inputs or blocks")
        _refuse_unknown_keys(record, {"op", "inputs", "blocks", "names", "source", *row.fields})
        self.spare_inputs = len(inputs) - row.inputs.start
        fields = {field: self.field(kind, record[key]) for key, (field, kind) in row.fields.items()}
        primitive = row.primitive(**fields)
        blocks = [self.block(block, depth + 1) for block in record.get("blocks", ())]
        _check_beyond_types(primitive, blocks)
        file, line = record.get("source", ("", 0))
        self.builder.source = Source(self.text(file), self.integer(line)) if file else None
        outputs = self.builder.emit(primitive, inputs, blocks).outputs
        for var, name in zip(outputs, record.get("names", ())):
            var.name = self.field("text?", name)
        self.vars += outputs

    def field(self, kind: str, value: Any) -> Any:
        return None if value is None and kind.endswith("?") else getattr(self, kind.removesuffix("?"))(value)

    def text(self, value: Any) -> str:
        return expect(value, str)

    def flag(self, value: Any) -> bool:
        return expect(value, bool)

    def integer(self, value: Any) -> int:
        if not -(2**63) <= expect(value, int) < 2**63:
            raise FormatError("an integer is past the limit of 64 bits")
        return value

    def integers(self, values: Any) -> tuple[int, ...]:
        return tuple(map(self.integer, expect(values, list)))

    def blob(self, position: Any) -> bytes:
        return pick(self.blobs, position, "blob")

    def side(self, word: Any) -> str:
        return look_up({"left": "left", "right": "right"}, word, "side")

    def dtype(self, word: Any) -> np.dtype[Any]:
        return look_up(DTYPES, word, "dtype")

    def function(self, word: Any) -> str:
        return look_up(FUNCTIONS, word, "function")

    def library(self, word: Any) -> str:
        return look_up(LIBRARIES, word, "library")

    def exception(self, word: Any) -> builtins.type[BaseException]:
        return look_up(EXCEPTIONS, word, "exception")

    def message(self, parts: Any) -> str:
        return "".join(
            part.replace("{", "{{").replace("}", "}}")
            if type(part) is str
            else f"{{{pick(range(self.spare_inputs), part, 'detail')}}}"
            for part in expect(parts, list)
        )

    def type(self, record: Any) -> Type:
        return Type(self.dtype(record["dtype"]), self.shape(record["shape"]))

    def types(self, records: Any) -> tuple[Type, ...]:
        return tuple(map(self.type, expect(records, list)))

    def symbol(self, reference: Any) -> Symbol:
        kind, position = reference
        return pick(look_up({"symbol": self.declared}, kind, "reference"), position, "symbol")

    def symbols(self, references: Any) -> tuple[Symbol, ...]:
        return tuple(map(self.symbol, expect(references, list)))

    def shape(self, values: Any) -> Shape:
        shape = self.per_axis(values)
        if any(sizes.interval(extent)[1] < 0 for extent in shape):
            raise FormatError("an extent is negative")
        within(math.prod(len(sizes.terms_of(e)) or 1 for e in shape), MAX_SIZE_PARTS, "parts in a size")
        return shape

    def per_axis(self, values: Any) -> Shape:
        within(len(expect(values, list)), MAX_AXES, "axes")
        return tuple(map(self.size, values))

    def map(self, record: Any) -> IndexMap:
        shape = self.shape(record["shape"])
        self.placeholders = {"axis": axes(shape), "lookup": [lookup(k) for k in range(self.spare_inputs)]}
        indices = self.per_axis(record["indices"])
        self.placeholders = {}
        return IndexMap(shape, indices)

    def size(self, value: Any, depth: int = 0) -> Size:
        within(depth, MAX_NESTING, "levels in a size")
        self.size_parts = self.size_parts + 1 if depth else 1
        within(self.size_parts, MAX_SIZE_PARTS, "parts in a size")
        if type(value) is not list:
            return self.integer(value)
        kind, *rest = value
        if kind == "sum":
            return sum(self.term(term, depth + 1) for term in rest)
        if kind in _COMPOUNDS:
            left, right = (self.size(side, depth + 1) for side in rest)
            return _COMPOUNDS[kind].make(left, right)
        (position,) = rest
        return pick(look_up({"symbol": self.declared, **self.placeholders}, kind, "size"), position, kind)

    def term(self, values: Any, depth: int) -> Size:
        within(len(expect(values, list)), MAX_AXES, "factors in a term")
        factors = [self.size(value, depth) for value in values]
        self.size_parts += math.prod(len(sizes.terms_of(factor)) for factor in factors)
        within(self.size_parts, MAX_SIZE_PARTS, "parts in a size")
        return sizes.product(factors)


def _refuse_unknown_keys(record: Mapping[str, Any], known: Collection[str]) -> None:
    """A key that this release would ignore may change what the op means."""
    for key in record:
        look_up(dict.fromkeys(known), key, "field")


def _check_beyond_types(primitive: Primitive, blocks: Sequence[Block]) -> None:
    """What holds by construction for a primitive from the tracer, so that `infer` does not ask."""
    if isinstance(primitive, ops.Constant):
        count = sizes.product(primitive.shape)
        if count * primitive.dtype.itemsize != len(primitive.data):
            raise FormatError("a constant's blob has the wrong length")
        if primitive.dtype == bool and primitive.data.translate(None, b"\0\1"):
            raise FormatError("a bool constant holds something other than 0 and 1")
    elif isinstance(primitive, ops.If) and any(block.parameters for block in blocks):
        raise FormatError("a branch has parameters")
    elif isinstance(primitive, ops.NativeLoop) and not isinstance(primitive.ufunc, np.ufunc):
        raise FormatError(f"{primitive.function[:40]!r} is not a ufunc")
