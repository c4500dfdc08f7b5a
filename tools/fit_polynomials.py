"""Derives the polynomials of the vector math functions.

    python tools/fit_polynomials.py > compiler/llvm/elements/coefficients.py

Each is a weighted least-squares fit at Chebyshev nodes, which is close to minimax, of the lowest degree that
meets its tolerance. The weight turns an error of the polynomial into a relative error of the function that
uses it. Coefficients are rounded one at a time, lowest degree first, and the rest absorb each rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.prec = 400
DIGITS = {32: 24, 64: 53}
NODES = 96

TANH_SPLIT = 0.625
ERF_LIMIT = {32: 4, 64: 6}
ERFC_LIMIT = {32: 10.25, 64: 27.5}
ERFC_CENTRE = 4

Function = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    name: str
    meaning: str
    function: Function
    weight: Function
    start: float
    end: float
    bits: float  # the weighted error stays below 2**-bits


def even(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = ERFC_CENTRE * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def fits(width: int) -> list[Fit]:
    digits = DIGITS[width]
    half_ln2, s_squared, eighth_turn = 0.3467, 0.02944, 0.8 if width == 32 else 0.7855
    t_start, t_end = ((x - ERFC_CENTRE) / (x + ERFC_CENTRE) for x in (0.5, ERFC_LIMIT[width]))
    # fmt: off
    return [
        Fit("EXP", "exp r = 1 + r + r**2 p(r)", lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / abs(mp.expm1(r)), -half_ln2, half_ln2, digits + 1.2),
        Fit("EXP2", "2**r = 1 + r ln 2 + r**2 p(r)", lambda r: (2**r - 1 - r * mp.ln2) / r**2,
            lambda r: r**2 / 2**r, -0.5, 0.5, digits + 2),
        Fit("COTH", "r coth r = 1 + r**2 p(r**2)", even(lambda r: (r * mp.coth(r) - 1) / r**2),
            lambda z: z, 0, TANH_SPLIT**2, digits + 2),
        Fit("ERF", "erf x = x + x p(x**2)", even(lambda x: mp.erf(x) / x - 1),
            lambda z: 1, 0, 1, digits + 1.5),
        Fit("LOG_ERFC", "log erfc(1 + t) = p(t)", lambda t: mp.log(mp.erfc(1 + t)),
            lambda t: max(mp.erfc(1 + t), 2.0 ** -(digits - 2)), 0, ERF_LIMIT[width] - 1, digits + 2),
        Fit("SCALED_ERFC", "(1 + 2x) exp(x**2) erfc x = 1 + p((x - ERFC_CENTRE) / (x + ERFC_CENTRE))",
            scaled_erfc, lambda t: 1, t_start, t_end, digits + 2),
        Fit("LOG", "2 atanh s = 2s + s**3 p(s**2)", even(lambda s: 2 * (mp.atanh(s) - s) / s**3),
            lambda z: z / 2, 0, s_squared, digits + 3),
        Fit("LOG_WIDE", "2 atanh s = 2s + 2/3 s**3 + s**5 p(s**2)",
            even(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
            lambda z: z * z / 2, 0, s_squared, digits + (10 if width == 32 else 13)),
        Fit("CBRT", "cbrt(1 + f) = p(f), to half the digits", lambda f: mp.cbrt(1 + f),
            lambda f: 1, -0.293, 0.415, digits / 2 + 2),
        Fit("SIN", "sin r = r + r**3 p(r**2)", even(lambda r: (mp.sin(r) - r) / r**3),
            lambda z: z, 0, eighth_turn**2, digits + 2),
        Fit("COS", "cos r = 1 - r**2 / 2 + r**4 p(r**2)", even(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4),
            lambda z: z * z, 0, eighth_turn**2, digits + 2),
        Fit("COT", "r cot r = 1 + r**2 p(r**2)", even(lambda r: (r * mp.cot(r) - 1) / r**2),
            lambda z: z, 0, eighth_turn**2, digits + 3),
        Fit("ARCSIN", "arcsin x = x + x**3 p(x**2)", even(lambda x: (mp.asin(x) - x) / x**3),
            lambda z: z, 0, 0.25, digits + 2.5),
        Fit("ARCTAN", "arctan t = t + t**3 p(t**2)", even(lambda t: (mp.atan(t) - t) / t**3),
            lambda z: z, 0, 0.25, digits + 3),
    ]
    # fmt: on


def solve(fit: Fit, digits: int) -> list[float]:
    middle, radius = mp.mpf(fit.start + fit.end) / 2, mp.mpf(fit.end - fit.start) / 2
    nodes = [middle + radius * mp.cospi((index + 0.5) / NODES) for index in range(NODES)]
    wanted = [fit.function(x) * fit.weight(x) for x in nodes]
    columns, orthogonal = [], []
    for degree in range(32):
        columns.append([x**degree * fit.weight(x) for x in nodes])
        # Gram-Schmidt from the highest degree down: each direction is what higher degrees cannot absorb.
        orthogonal = []
        for column in reversed(columns):
            for other in orthogonal:
                share = mp.fdot(column, other) / mp.fdot(other, other)
                column = [a - share * b for a, b in zip(column, other)]
            orthogonal.append(column)
        residual, coefficients = wanted, []
        for column, direction in zip(columns, reversed(orthogonal)):
            exact = mp.fdot(residual, direction) / mp.fdot(column, direction)
            coefficients.append(float(mp.fadd(exact, 0, prec=digits)))
            residual = [a - coefficients[-1] * b for a, b in zip(residual, column)]
        if max(map(abs, residual)) < 2**-fit.bits:
            return coefficients
    raise ArithmeticError(f"{fit.name} does not reach {fit.bits} bits")


def main() -> None:
    print('"""Polynomials by float width, lowest degree first. Written by tools/fit_polynomials.py."""\n')
    print(f"{TANH_SPLIT = }\n{ERF_LIMIT = }\n{ERFC_LIMIT = }\n{ERFC_CENTRE = }\n\n# fmt: off")
    for pair in zip(*map(fits, DIGITS)):
        print(f"# {pair[0].meaning}\n{pair[0].name} = {{")
        for (width, digits), fit in zip(DIGITS.items(), pair):
            texts = [repr(coefficient) for coefficient in solve(fit, digits)]
            rows = [", ".join(texts[start : start + 4]) for start in range(0, len(texts), 4)]
            print(f"    {width}: [" + ",\n         ".join(rows) + "],")
        print("}")
    print("# fmt: on")


if __name__ == "__main__":
    main()
