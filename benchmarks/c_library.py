"""Calls an exported C library through ctypes, knowing only what its header says."""

import ctypes
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PARAMETER = re.compile(r"(\**)(\w+)(?:\[\d+\])?,? +/\* ([^:*]+?)(?:: (\w+)(?:\[(.*)\])?.*?)? \*/")
_ALIGNMENT = 64


class Parameter(NamedTuple):
    stars: str
    name: str
    role: str
    dtype: str
    shape: str


class LibraryError(Exception):
    """Its arguments are the code and the message."""


def named_leaves(value, name):
    """The arrays and numbers inside a value, under the names that a header or a model gives them."""
    if isinstance(value, (np.ndarray, np.generic, int, float, complex)):
        return {name: value}
    if hasattr(value, "_asdict") or hasattr(value, "__dict__"):
        value = value._asdict() if isinstance(value, tuple) else vars(value)
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value if isinstance(value, (tuple, list)) else ())
    )
    return {path: leaf for key, item in items for path, leaf in named_leaves(item, f"{name}_{key}").items()}


def _aligned_empty(shape, dtype):
    length = math.prod(shape) * np.dtype(dtype).itemsize
    block = np.empty(length + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % _ALIGNMENT)


class Library:
    def __init__(self, path):
        self.header = Path(path).with_suffix(".h").read_text()
        self.prefix = re.search(r"int (\w+)_run\(", self.header)[1]
        self.code = ctypes.CDLL(str(Path(path).resolve()))
        self.parameters = self._declared("run")

    def _declared(self, function):
        text = re.search(rf"^int \w+_{function}\((.*?)\);$", self.header, re.DOTALL | re.MULTILINE)[1]
        return [Parameter(*found) for found in _PARAMETER.findall(text)]

    def function(self, name):
        return self.code[f"{self.prefix}_{name}"]

    def _result_shapes(self, values):
        sizes, shapes = [], {}
        for parameter in self._declared("shapes"):
            if parameter.dtype == "extents":
                shapes[parameter.name] = (ctypes.c_int64 * 64)(*[-1] * 64)
            else:
                sizes.append(ctypes.c_int64(values[parameter.name.rstrip("_")]))
        self.function("shapes")(*sizes, *shapes.values())
        return {name: [n for n in extents if n >= 0] for name, extents in shapes.items()}

    def prepare(self, **values):
        """A function that makes the call, and gives its outputs by name. Sizes come from the arrays."""
        for parameter in self.parameters:
            if parameter.role.startswith("in"):
                extents = zip(parameter.shape.split(", "), np.shape(values[parameter.name.rstrip("_")]))
                values = {name.rstrip("_"): extent for name, extent in extents} | values
        shapes, message = self._result_shapes(values), ctypes.create_string_buffer(512)
        arguments, outputs, allocated = [], {}, []
        for stars, declared, role, dtype, shape in self.parameters:
            name = declared.rstrip("_")
            if dtype == "NULL":
                arguments.append(message)
            elif dtype == "extents":
                arguments.append(allocated[-1][-1])
            elif role == "out, allocated":
                allocated.append(
                    (name, dtype, ctypes.c_void_p(), (ctypes.c_int64 * len(shape.split(", ")))())
                )
                arguments.append(ctypes.byref(allocated[-1][2]))
            elif role == "out":
                outputs[name] = _aligned_empty(shapes.get(f"{name}_shape", ()), dtype)
                arguments.append(outputs[name].ctypes.data_as(ctypes.c_void_p))
            else:
                array = np.asarray(values[name], dtype or np.int64, order="C")
                arguments.append(array.ctypes.data_as(ctypes.c_void_p) if stars else _by_value(array))
        run, free = self.function("run"), self.function("free")

        def call():
            if code := run(*arguments):
                raise LibraryError(code, message.value.decode())
            for name, dtype, pointer, extents in allocated:
                outputs[name] = np.empty(list(extents), dtype)
                ctypes.memmove(outputs[name].ctypes.data, pointer, outputs[name].nbytes)
                free(pointer)
            return outputs

        return call

    def __call__(self, /, **values):
        return self.prepare(**values)()


def _by_value(array):
    bits = array.view(np.uint16) if array.dtype == np.float16 else array
    return np.ctypeslib.as_ctypes_type(bits.dtype)(bits.item())
