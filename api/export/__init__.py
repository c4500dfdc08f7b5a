"""Shipping a function without its source: as an archive, a C library or an ONNX model.

`exported` has `freezing` cut a trace loose from the process, which gives a `portable` one. Its
`checks` know functions and classes by their `likeness`. From there:

- `archive` stores it whole: its graph and `calling` convention, in a `container`. `loaded` reads that back,
  and fits each call's `arguments` to it, or while another function is traced, uses `inlining`.
- `flat` reduces it to the named inputs and outputs that `c` and `onnx` need.
- `files` puts what any of them makes on disk.

Importing them late keeps `import varjit` quick.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from varjit.export.exported import Exported
    from varjit.export.loaded import Loaded


def export(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Exported:
    """Trace a call, to `save` it. A `Spec` may stand for an array or number, and gives symbolic sizes.

    Nothing is run. Whatever the function reads besides its arguments is frozen as it is now.
    """
    from varjit.export.exported import Exported

    return Exported(function, args, kwargs)


def load(path: str | os.PathLike[str], native: bool = False) -> Loaded:
    """The function in a .vj archive. Raises `ValueError` for a file that is not a sound archive.

    The stored graph is compiled, through the disk cache, with checks that keep it inside its arrays.
    `native=True` trusts the file as one would a program: its own machine code is run, where that fits.
    """
    from varjit.export.loaded import load_file

    return load_file(path, native)
