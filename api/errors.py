"""How varjit says that a function cannot be compiled."""

from varjit.graph.core import Source

BUG_REMEDY = "This is a bug in varjit; please report it with this function."


class CompileError(Exception):
    """A function cannot be compiled: the place in the user's code, the cause, and what would work."""

    def __init__(self, cause: str, remedy: str = "", source: Source | None = None) -> None:
        super().__init__(cause, remedy, source)
        self.cause, self.remedy, self.source = cause, remedy, source

    def __str__(self) -> str:
        sentences = [
            text.rstrip(".") for text in (self.cause, self.remedy[:1].upper() + self.remedy[1:]) if text
        ]
        return f"{f'{self.source}: ' if self.source else ''}{'. '.join(sentences)}."


class FallbackWarning(UserWarning):
    """A function runs in Python, or keeps being recompiled. Its results are still right."""
