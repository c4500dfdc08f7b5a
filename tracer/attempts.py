"""The tracer's limits, and what one attempt at a trace tells the next.

The tracer first tries what compiles best. When something later shows that to be wrong, such as a write to
an array that a branch merged by value, it starts again and treats that place with more caution.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NoReturn

from varjit.tracer.errors import Unsupported

MAX_OPS = 100_000
MAX_STEPS = 60_000
"""Statements and iterations interpreted, over all attempts."""
MAX_DEPTH = 40
MAX_UNROLLED = 512
MAX_ITEMS = 4096
"""In a tuple, list or dict that is read whole."""
MAX_ATTEMPTS = 24

CAREFUL, UNROLLED = 1, 2
"""Levels of caution. A careful branch keeps arrays apart; a careful loop has its first iteration peeled."""

EMPTY_LISTS = "empty lists"
"""The site for all the places where an array is made of a list that a loop may have left empty."""


class OverLimit(Unsupported):
    """No other way of tracing the same code would help."""


class Restart(BaseException):
    """Not an `Exception`, so that it passes through any code that stands between two parts of the tracer."""


class Attempts:
    def __init__(self) -> None:
        self.caution: Counter[Hashable] = Counter()
        self.causes: dict[Hashable, Unsupported] = {}
        self.steps = 0

    def retry(self, site: Hashable, cause: Unsupported, level: int = CAREFUL) -> NoReturn:
        """Start again with more caution at a site, or give up if there is no more to take."""
        if self.caution[site] >= UNROLLED:
            raise cause
        self.caution[site] = max(self.caution[site] + 1, level)
        self.causes[site] = cause
        raise Restart

    def step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise OverLimit(
                f"tracing takes more than {MAX_STEPS:,} steps", "keep numbers in arrays instead of lists"
            )
