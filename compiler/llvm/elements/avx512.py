"""AVX-512's instructions for taking a float apart and putting it together.

Each does exactly what several portable instructions do, so using one changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from varjit.compiler.llvm.elements.value import Value
from varjit.compiler.llvm.instructions import LANE, intrinsic, shuffle

_CURRENT_ROUNDING = LANE(4)
_NAN_IF_NEGATIVE = LANE(0b1100)  # and a mantissa from 1 to 2


def applies(x: Value) -> bool:
    return x.emitter.target.vector_bytes == 64 and x.emitter.lanes * x.width >= 128


def scale(x: Value, n: Value) -> Value:
    """`x * 2**n`, rounded once."""
    return x.wrap(_call(x, "scalef", [x.llvm, n.llvm]))


def exponent(x: Value) -> Value:
    """`floor(log2 |x|)`, for subnormals, zero and infinity too."""
    return x.wrap(_call(x, "getexp", [x.llvm]))


def mantissa(x: Value) -> Value:
    """`x / 2**exponent(x)`: one for zero and infinity, and NaN below zero."""
    return x.wrap(_call(x, "getmant", [x.llvm], _NAN_IF_NEGATIVE))


def _call(x: Value, name: str, vectors: Sequence[ir.Value], *options: ir.Value) -> ir.Value:
    builder, of_type = x.builder, vectors[0].type
    lanes, bits = of_type.count, of_type.count * x.width

    if bits > 512:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        pieces = ([shuffle(builder, vector, half) for vector in vectors] for half in halves)
        low, high = (_call(x, name, piece, *options) for piece in pieces)
        return shuffle(builder, low, range(lanes), high)
    arguments = [*vectors, *options, of_type(None), ir.IntType(max(8, lanes))(-1)]
    arguments += [_CURRENT_ROUNDING] * (bits == 512)
    symbol = f"llvm.x86.avx512.mask.{name}.{'ps' if x.width == 32 else 'pd'}.{bits}"
    return builder.call(intrinsic(builder.module, symbol, of_type, [a.type for a in arguments]), arguments)
