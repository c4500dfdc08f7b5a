"""What the tracer knows about sizes, and what it chooses to assume.

An entry symbol has a value when the call begins, and a sample: its value in the call being traced. Any
question about entry symbols can be settled by assuming the sample's answer, which guards the graph. Other
symbols (loop indices, sizes that depend on data) have only their bounds. A question about those is
settled by a proof, or by assuming something about entry symbols that implies it: `i + 1 < n` for
every `i` below `m` follows from `m < n`. That is how a bounds check leaves a loop.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from varjit.graph import sizes
from varjit.graph.sizes import Compound, Expression, Factor, Size, Symbol
from varjit.tracer.errors import NoLowering

LONG_SIZE = 32
"""A length or int of more parts becomes a symbol of its own, lest those built on it grow exponentially."""

_HOIST_DEPTH = 10
_HOIST_STEPS = 64
_TYPICAL_EXTENT = 7
_COUNTABLE = 2**47
"""More than any array has elements, or any loop has time to count."""
_MAGNITUDE_LIMITS = (_COUNTABLE, 2**30, 2**20, 2**15, 2**12)


class Condition(NamedTuple):
    """How a size compares with zero."""

    size: Size
    relation: Literal[">=", "==", "!="] = ">="

    def negated(self) -> Condition:
        if self.relation == ">=":
            return Condition(-self.size - 1)
        return Condition(self.size, "==" if self.relation == "!=" else "!=")


class Facts:
    def __init__(self, assumptions: list[Size]) -> None:
        self.samples: dict[Symbol, int] = {}
        self.built_in: set[object] = set()
        """The ops for what Python does in C, as in `text.upper()`, which save it nothing."""
        self.likely: dict[Size, int] = {}
        """What some symbols that the program defines are in the call being traced."""
        self.named: dict[str, Symbol] = {}
        """The entry symbols that the user has declared, and so expects one graph to serve."""
        self.assumptions = assumptions
        self._local: list[Size] = []

    def sample(self, size: Size) -> int | None:
        """The value in the call being traced, if only entry symbols determine it."""
        if not isinstance(size, Expression):
            return size
        return int(sizes.evaluate(size, self.samples)) if size.symbols <= self.samples.keys() else None

    def estimate(self, size: Size) -> int:
        """A plausible value, for choices that the structure of a size decides, such as memory order."""
        if not isinstance(size, Expression):
            return size
        return int(
            sizes.evaluate(
                size, {s: self.samples.get(s, self.likely.get(s, _TYPICAL_EXTENT)) for s in size.symbols}
            )
        )

    def proves(self, size: Size) -> bool:
        """Whether `size >= 0` follows from what is known already."""
        if not isinstance(size, Expression):
            return size >= 0
        return sizes.is_nonnegative(size) or any(
            sizes.is_at_most(known, size)
            for known in (*self._local, *self.assumptions)
            if not size.symbols.isdisjoint(sizes.symbols_of([known]))
        )

    def ensure(self, size: Size) -> bool:
        """Whether `size >= 0` is proved, or now follows from assumptions that are true of the sample."""
        needed = self._sufficient(size)
        for assumption in needed or ():
            if not self.proves(assumption):
                self.assumptions.append(assumption)
        return needed is not None

    def ensure_equal(self, left: Size, right: Size) -> bool:
        if left == right:
            return True
        both = [left - right, right - left]
        possible = all(self._sufficient(size) is not None for size in both)
        return possible and all(self.ensure(size) for size in both)

    def decide(self, condition: Condition | Size) -> bool | None:
        """A condition's truth, by proof or assumption; None if it varies. A size stands for `size >= 0`."""
        size, relation = condition if isinstance(condition, Condition) else Condition(condition)
        if relation == ">=":
            return True if self.ensure(size) else False if self.ensure(-size - 1) else None
        if self.ensure_equal(size, 0):
            return relation == "=="
        return relation == "!=" if self.ensure(size - 1) or self.ensure(-size - 1) else None

    def known(self, condition: Condition) -> bool | None:
        """Like `decide`, but assuming nothing new."""
        size, relation = condition
        if relation == ">=":
            return True if self.proves(size) else False if self.proves(-size - 1) else None
        if self.proves(size - 1) or self.proves(-size - 1):
            return relation == "!="
        return relation == "==" if self.proves(size) and self.proves(-size) else None

    def specialise(self, size: Size) -> int:
        """Assume that a size keeps the value it has in this call."""
        value = self.sample(size)
        if value is None:
            raise NoLowering("a number that must be fixed here varies with a loop or with the data")
        self.ensure_equal(size, value)
        return value

    def minimum(self, left: Size, right: Size) -> Size:
        """The lesser, as plainly as assumptions allow. A tie favours `left`."""
        if self._ensure_at_any_scale(right - left):
            return left
        return right if self._ensure_at_any_scale(left - right) else sizes.minimum(left, right)

    def maximum(self, left: Size, right: Size) -> Size:
        """The greater, as plainly as assumptions allow. A tie favours `left`."""
        if self._ensure_at_any_scale(left - right):
            return left
        return right if self._ensure_at_any_scale(right - left) else sizes.maximum(left, right)

    def _ensure_at_any_scale(self, size: Size) -> bool:
        """Like `ensure`, but never by assuming that a named size is small, as `x[:1000]` could."""
        if self.named:
            large = {s: n + _COUNTABLE * (s in self.named.values()) for s, n in self.samples.items()}
            if any(sizes.evaluate(each, large) < 0 for each in self._sufficient(size) or ()):
                return False
        return self.ensure(size)

    @contextlib.contextmanager
    def assuming(self, *conditions: Condition | None) -> Iterator[None]:
        """Trace code that runs only when these conditions hold."""
        depth = len(self._local)
        for size, relation in filter(None, conditions):
            if relation == "!=":
                self._local += [side - 1 for side in (size, -size) if self.proves(side)]
            else:
                self._local += [size] if relation == ">=" else [size, -size]
        try:
            yield
        finally:
            del self._local[depth:]

    def cannot_overflow(self, size: Size) -> bool:
        """Whether 64 bits suffice to compute a size, assuming if need be that entry symbols stay small."""
        if isinstance(size, Symbol) or self._magnitude(size, math.inf, set()) < 2**63:
            return True
        for limit in _MAGNITUDE_LIMITS:
            limited: set[Symbol] = set()
            if self._magnitude(size, limit, limited) < 2**63:
                if any(abs(self.samples[symbol]) > limit for symbol in limited):
                    return False
                ordered = sorted(limited, key=lambda symbol: symbol.rank)
                return all(self.ensure(limit - s) and self.ensure(limit + s) for s in ordered)
        return False

    def _magnitude(self, size: Size, limit: float, limited: set[Symbol]) -> float:
        """A bound on every partial result, noting the entry symbols that it takes to be within `limit`."""

        def total(size: Size) -> float:
            return sum(math.prod(map(of, monomial), start=abs(c)) for monomial, c in sizes.terms_of(size))

        @functools.cache  # Both bounds of a symbol often mention the same earlier ones.
        def of(factor: Factor) -> float:
            if isinstance(factor, Compound):
                return max(total(factor.left), total(factor.right))
            assert isinstance(factor, Symbol)
            if factor in self.samples:
                declared = max(map(abs, factor.interval))
                if declared > limit:
                    limited.add(factor)
                return min(declared, limit)
            if factor.lower is None:
                return math.inf
            upper = _COUNTABLE if factor.upper is None else factor.upper
            return max(total(factor.lower), total(upper))

        return total(size)

    def _sufficient(self, size: Size) -> list[Size] | None:
        """Sizes over entry symbols, nonnegative for the sample, that make `size` nonnegative everywhere."""
        return self._search([size], _HOIST_DEPTH, itertools.count())

    def _search(self, goals: Iterable[Size], depth: int, steps: Iterator[int]) -> list[Size] | None:
        needed: list[Size] = []
        for goal in goals:
            if next(steps) > _HOIST_STEPS or (more := self._hoisted(goal, depth, steps)) is None:
                return None
            needed += more
        return needed

    def _hoisted(self, size: Size, depth: int, steps: Iterator[int]) -> list[Size] | None:
        if self.proves(size):
            return []
        if (sample := self.sample(size)) is not None:
            return [size] if sample >= 0 else None
        if depth == 0 or sizes.parts(size) > LONG_SIZE:
            return None
        factors = (factor for monomial, _ in sizes.terms_of(size) for factor in monomial)
        factor = max((f for f in factors if self.sample(f) is None), key=lambda f: f.rank)
        if any(monomial.count(factor) > 1 for monomial, _ in sizes.terms_of(size)):
            return None
        rest = sizes.map_factors(size, lambda other: 0 if other == factor else other)
        slope = sizes.map_factors(size, lambda other: 1 if other == factor else other) - rest
        for rising in (True, False):
            if (signed := self._search([slope if rising else -slope], depth - 1, steps)) is not None:
                ways = sizes.worst_cases(factor, slope, rest, rising)
                found = (self._search(goals, depth - 1, steps) for goals in ways)
                fewest = min((needed for needed in found if needed is not None), key=len, default=None)
                return None if fewest is None else signed + fewest
        return None
