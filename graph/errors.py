"""The common form of every part's "I cannot do this", which reaches the user as a `CompileError`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from varjit.graph.core import Source


class Refusal(Exception):
    """A limit of varjit's, not a fault: what was found, what would work, and the user's line."""

    def __init__(self, cause: str, remedy: str = "", source: Source | None = None) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.source = cause, remedy, source

    def __str__(self) -> str:
        place = f"{self.source}: " if self.source else ""
        return place + self.cause + (f"; {self.remedy}" if self.remedy else "")


class CompileError(Refusal):
    """A function cannot be compiled: the place in the user's code, the cause, and what would work."""

    __module__ = "varjit.errors"  # Where users meet it. It is defined here for gradients, which raise it.

    def __str__(self) -> str:
        sentences = (self.cause, self.remedy[:1].upper() + self.remedy[1:])
        place = f"{self.source}: " if self.source else ""
        return place + " ".join(f"{sentence.rstrip('.')}." for sentence in sentences if sentence)
