"""The derivative column of the table of elementwise functions.

An entry has one rule for each operand, called with the cotangent `g`, the result `y` and the operands.
Rules use `chain` and `only`, so that a zero cotangent stays zero where a partial derivative is not finite.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from varjit.graph.ops.terms import Term

Partial = Callable[..., "Term | None"]

_LOG2, _LOG10, _ERF_SCALE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)


def _zero(*_: Term) -> None:
    return None


def _absolute(g: Term, y: Term, x: Term) -> Term:
    if not x.is_complex:
        return g.chain(x("sign"))
    scale = g.chain(1 / y).unless(y("equal", 0))
    return scale.chain(x("real"))("complex", -scale.chain(x("imag")))


def _sign(g: Term, y: Term, x: Term) -> Term | None:
    if not x.is_complex:
        return None
    along_circle = g - g.chain(y)("real").cast(g.dtype) * y.conjugate()
    return along_circle.chain((1 / x("absolute")).cast(g.dtype)).unless(g("equal", 0)).unless(x("equal", 0))


def _selected(g: Term, y: Term, mine: Term, other: Term) -> Term:
    """Equal operands share the cotangent. A NaN that was passed on takes it."""
    chosen = mine("equal", y)("logical_or", y("isnan")("logical_and", mine("isnan")))
    return (g * 0.5).only(mine("equal", other), g).only(chosen)


def _winner(loses: str) -> tuple[Partial, Partial]:
    def rule(g: Term, y: Term, mine: Term, other: Term) -> Term:
        return (g * 0.5).only(mine("equal", other), g).unless(mine(loses, other))

    return _symmetric(rule)


def _symmetric(rule: Partial) -> tuple[Partial, Partial]:
    return rule, lambda g, y, a, b: rule(g, y, b, a)


def _power_base(g: Term, y: Term, x: Term, p: Term) -> Term:
    return g.chain(p.chain(x("power", p - 1)))


def _power_exponent(g: Term, y: Term, x: Term, p: Term) -> Term:
    return g.chain(y.chain(x("log")))


def _arccosh(g: Term, y: Term, x: Term) -> Term:
    return g.chain(1 / ((x - 1)("sqrt") * (x + 1)("sqrt")))


_STEPS = "floor ceil trunc rint spacing"

PARTIALS: dict[str, tuple[Partial, ...]] = {
    **dict.fromkeys(_STEPS.split(), (_zero,)),
    **dict.fromkeys(["deg2rad", "radians"], (lambda g, y, x: g * (math.pi / 180),)),
    **dict.fromkeys(["rad2deg", "degrees"], (lambda g, y, x: g * (180 / math.pi),)),
    **dict.fromkeys(["absolute", "fabs"], (_absolute,)),
    **dict.fromkeys(["power", "float_power"], (_power_base, _power_exponent)),
    **dict.fromkeys(["fmax", "fmin"], _symmetric(_selected)),
    "maximum": _winner("less"),
    "minimum": _winner("greater"),
    "add": _symmetric(lambda g, y, a, b: g),
    "subtract": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "multiply": _symmetric(lambda g, y, a, b: g.chain(b)),
    "chain_multiply": (lambda g, y, a, b: g.chain(b), lambda g, y, a, b: g.chain(a).unless(a("equal", 0))),
    "divide": (lambda g, y, a, b: g.chain(1 / b), lambda g, y, a, b: -g.chain(1 / b).chain(y)),
    "floor_divide": (_zero, _zero),
    "remainder": (lambda g, y, a, b: g, lambda g, y, a, b: -g.chain(a("floor_divide", b))),
    "fmod": (lambda g, y, a, b: g, lambda g, y, a, b: -g.chain(((a - y) / b)("rint"))),
    "negative": (lambda g, y, x: -g,),
    "positive": (lambda g, y, x: g,),
    "conjugate": (lambda g, y, x: g.conjugate(),),
    "real": (lambda g, y, x: g.cast(x.dtype),),
    "imag": (lambda g, y, x: g.like(0)("complex", -g),),
    "complex": (lambda g, y, a, b: g("real"), lambda g, y, a, b: -g("imag")),
    "where": (_zero, lambda g, y, mask, a, b: g.only(mask), lambda g, y, mask, a, b: g.unless(mask)),
    "sign": (_sign,),
    "heaviside": (_zero, lambda g, y, x, at_zero: g.only(x("equal", 0))),
    "copysign": (lambda g, y, a, b: g.chain(a("sign") * y("sign")), _zero),
    "nextafter": (lambda g, y, a, b: g, _zero),
    "ldexp": (lambda g, y, x, exponent: g("ldexp", exponent), _zero),
    "square": (lambda g, y, x: g.chain(x + x),),
    "reciprocal": (lambda g, y, x: -g.chain(y * y),),
    "sqrt": (lambda g, y, x: g.chain(0.5 / y),),
    "cbrt": (lambda g, y, x: g.chain(1 / (3 * y * y)),),
    "hypot": _symmetric(lambda g, y, a, b: g.chain(a.chain(1 / y))),
    "exp": (lambda g, y, x: g.chain(y),),
    "exp2": (lambda g, y, x: g.chain(y * _LOG2),),
    "expm1": (lambda g, y, x: g.chain(x("exp")),),
    "log": (lambda g, y, x: g.chain(1 / x),),
    "log2": (lambda g, y, x: g.chain(1 / _LOG2 / x),),
    "log10": (lambda g, y, x: g.chain(1 / _LOG10 / x),),
    "log1p": (lambda g, y, x: g.chain(1 / (1 + x)),),
    "logaddexp": _symmetric(lambda g, y, a, b: g.chain((a - y)("exp"))),
    "logaddexp2": _symmetric(lambda g, y, a, b: g.chain((a - y)("exp2"))),
    "sin": (lambda g, y, x: g.chain(x("cos")),),
    "cos": (lambda g, y, x: -g.chain(x("sin")),),
    "tan": (lambda g, y, x: g.chain(1 + y * y),),
    "sinh": (lambda g, y, x: g.chain(x("cosh")),),
    "cosh": (lambda g, y, x: g.chain(x("sinh")),),
    "tanh": (lambda g, y, x: g.chain((1 - y) * (1 + y)),),
    "arcsin": (lambda g, y, x: g.chain(1 / ((1 - x) * (1 + x))("sqrt")),),
    "arccos": (lambda g, y, x: g.chain(-1 / ((1 - x) * (1 + x))("sqrt")),),
    "arctan": (lambda g, y, x: g.chain(1 / (1 + x * x)),),
    "arctan2": (
        lambda g, y, a, b: g.chain(b / (a * a + b * b)),
        lambda g, y, a, b: -g.chain(a / (a * a + b * b)),
    ),
    "arcsinh": (lambda g, y, x: g.chain(1 / y("cosh")),),
    "arccosh": (_arccosh,),
    "arctanh": (lambda g, y, x: g.chain(1 / ((1 - x) * (1 + x))),),
    "erf": (lambda g, y, x: g.chain((-x * x)("exp") * _ERF_SCALE),),
    "erfc": (lambda g, y, x: g.chain((-x * x)("exp") * -_ERF_SCALE),),
}
