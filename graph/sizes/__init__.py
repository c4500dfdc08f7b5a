"""The one algebra for shapes, indices and loop variables.

A `Size` is an `int` or an `Expression`: an integer polynomial, in normal form, whose factors are
symbols, floor quotients, minima and maxima. A remainder is `x - d * (x // d)`, so splitting an index
and joining it again cancels by plain arithmetic. A divisor is positive wherever it is evaluated.

`==` compares structure. `is_nonnegative` and its relatives prove, and answer False for "unknown".
Guarding, which makes an unknown true by assuming it, belongs to the tracer.

No operation can take long: a proof gives up after a fixed amount of work, and a size of more than
`MAX_PARTS` parts is refused. Whoever builds sizes out of sizes, again and again, names the long ones.
"""

from varjit.graph.sizes.expressions import (
    MAX_PARTS,
    Compound,
    Expression,
    Factor,
    Maximum,
    Minimum,
    Placeholder,
    Quotient,
    Shape,
    Size,
    Symbol,
    TooLong,
    describe,
    evaluate,
    factors_of,
    interval,
    map_factors,
    mentions,
    parts,
    product,
    split_linear,
    symbols_of,
    terms_of,
)  # fmt: skip
from varjit.graph.sizes.proofs import is_at_most, is_less, is_nonnegative, worst_cases
from varjit.graph.sizes.simplification import floor_divide, maximum, minimum, substitute

__all__ = [
    "MAX_PARTS", "Compound", "Expression", "Factor", "Maximum", "Minimum", "Placeholder", "Quotient", "Shape",
    "Size", "Symbol", "TooLong", "describe", "evaluate", "factors_of", "floor_divide", "interval",
    "is_at_most", "is_less", "is_nonnegative", "map_factors", "maximum", "mentions", "minimum", "parts",
    "product", "split_linear", "substitute", "symbols_of", "terms_of", "worst_cases",
]  # fmt: skip
