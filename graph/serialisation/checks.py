"""Checks on the JSON values of a file, which may hold anything."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class FormatError(ValueError):
    """A file is not what the format describes."""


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


def within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise FormatError(f"past the limit of {limit:,} {what}")
