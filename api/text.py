"""How reports print quantities, tables, names and source lines."""

import linecache
import os
from collections.abc import Container, Iterable, Sequence

from varjit.graph.core import Source


def _scaled(value: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} {units[-1]}" if value < 999.5 else f"{value:.0f} {units[-1]}"


def seconds(value: float | None) -> str:
    return "" if value is None else _scaled(value * 1e9, ("ns", "us", "ms", "s"))


def byte_count(value: float | None) -> str:
    return "" if value is None else _scaled(value, ("B", "kB", "MB", "GB"))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """Aligned columns: those numbered in `left` to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    padded = (
        [cell.ljust(widths[i]) if i in left else cell.rjust(widths[i]) for i, cell in enumerate(row)]
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in padded)


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def place(source: Source) -> str:
    return f"{os.path.basename(source.file)}:{source.line}"


def code(source: Source) -> str:
    return linecache.getline(source.file, source.line).strip()


def quote(source: Source) -> str:
    return f"{place(source)}  {code(source)}".rstrip()


def distinct(sources: Iterable[Source | None]) -> list[Source]:
    return sorted({source for source in sources if source})
