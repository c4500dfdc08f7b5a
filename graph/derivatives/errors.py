"""Why a gradient cannot be taken."""

from varjit.graph.core import Source


class NotDifferentiable(Exception):
    def __init__(self, cause: str, remedy: str, source: Source | None) -> None:
        super().__init__(f"{source}: {cause}; {remedy}")
        self.cause, self.remedy, self.source = cause, remedy, source
