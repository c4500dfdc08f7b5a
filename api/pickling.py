"""The source that a pickled function takes with it.

cloudpickle sends a function from a script, a notebook or a closure as bytecode alone, perhaps to a machine
that lacks its file. The tracer needs the text for loops and branches. So the text of a function travels
exactly when its bytecode does, and nothing else of its file: that may hold passwords.
"""

import contextlib
import copyreg
import io
import types
from typing import Any


class Parcel(type):
    """A class that holds `_Definitions`. An object is not told which pickler has it, but a class shows it.

    One that sends functions by value sends this class by value too, with its attributes. One that goes by
    names asks `copyreg`, and sends nothing.
    """

    def __setattr__(cls, name: str, value: Any) -> None:
        """cloudpickle would overwrite the attributes when a parcel comes back to the process that made it."""


_NOTHING: Any = tuple, ()
copyreg.pickle(Parcel, lambda _: _NOTHING)


def parcel_for(function: Any) -> Parcel:
    """Something to pickle beside a function, so that the receiver's tracer finds its source."""
    return Parcel("Sources", (), {"definitions": _Definitions(function)})


class _Definitions:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        from varjit.tracer.syntax.source import excerpt_of, receive

        excerpts = (excerpt_of(each.__code__, each.__globals__) for each in _sent_by_value(self.function))
        return receive, (sorted(set(filter(None, excerpts))),)


def _sent_by_value(root: Any) -> list[types.FunctionType]:
    """The functions whose bytecode would be in the pickle: helpers, methods, closures and so on."""
    import cloudpickle

    found = []

    class Listing(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            reduced = _NOTHING if isinstance(value, Parcel) else super().reducer_override(value)
            if isinstance(value, types.FunctionType) and reduced is not NotImplemented:
                found.append(value)
            return reduced

    with contextlib.suppress(Exception):  # What can be pickled is for the caller's own pickler to say.
        Listing(io.BytesIO(), protocol=5, buffer_callback=lambda _: None).dump(root)
    return found
