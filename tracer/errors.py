"""The three ways in which tracing a piece of a function can stop."""

import contextlib
from collections.abc import Iterator

from varjit.graph.core import Source
from varjit.graph.errors import Refusal


class Unsupported(Refusal):
    """The function cannot be compiled, so the whole call runs in Python."""


class NoLowering(Unsupported):
    """A rule cannot lower this call and has changed nothing, so the call may become a host call."""


class Raises(Exception):
    """The function itself raises `error` whenever it gets here."""

    source: Source | None = None

    def __init__(self, error: BaseException) -> None:
        super().__init__(repr(error))
        self.error = error


@contextlib.contextmanager
def as_the_function() -> Iterator[None]:
    """Around code that does what the traced function would do, so that its errors are the function's."""
    try:
        yield
    except (Unsupported, Raises):
        raise
    except Exception as error:
        raise Raises(error) from None
