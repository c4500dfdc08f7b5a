"""The Python side of host calls."""

import itertools
import traceback
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from varjit.graph import ops
from varjit.graph.boundary import HandBack
from varjit.graph.core import OBJECT, Graph, Op, Var
from varjit.runtime import abi, layouts, tracebacks
from varjit.runtime.memory import address_of, array_at, object_at, word_at, words_at
from varjit.runtime.native import python


def _data_address(array: np.ndarray) -> int:
    """A quicker `address_of`, for when arrays are laid out as assumed."""
    return word_at(id(array), python.DATA)


class PreparedCall:
    """What can be worked out about a host call before it runs. A dtype of None stands for an object."""

    def __init__(self, op: Op, carried: Container[Var], graph_name: str) -> None:
        assert isinstance(op.primitive, ops.HostCall)
        self.function, self.source, self.graph_name = op.primitive.function, op.source, graph_name
        starts = [0, *itertools.accumulate(1 + var.ndim for var in (*op.inputs, *op.outputs))]
        self.first_output, self.words = starts[len(op.inputs)], starts[-1]
        self.inputs = [(_numeric(var), *span) for var, span in zip(op.inputs, itertools.pairwise(starts))]
        self.outputs = [
            (
                var,
                _numeric(var),
                [(k, n) for k, n in enumerate(var.shape) if isinstance(n, int)],
                var in carried,
            )
            for var in op.outputs
        ]
        self.address_of = _data_address if layouts.are_as_assumed() else address_of


def _numeric(var: Var) -> np.dtype[Any] | None:
    return None if var.dtype == OBJECT else var.dtype


def host_sites(graph: Graph) -> dict[int, PreparedCall]:
    # An object that leaves a block may outlive the next run of the call that made it.
    carried = {var for op in graph.body.walk() for block in op.blocks for var in block.results}
    numbered = enumerate(abi.sites(graph))
    return {
        k: PreparedCall(op, carried, graph.name) for k, op in numbered if type(op.primitive) is ops.HostCall
    }


class Host:
    """Serves the host calls of one run, and keeps what they return alive while the program can use it."""

    __slots__ = ("lent", "objects", "sites")

    def __init__(self, sites: Mapping[int, PreparedCall]) -> None:
        self.sites = sites
        self.objects: dict[Var | int, Any] = {}

    def __call__(self, number: int, address: int) -> None:
        site = self.sites[number]
        words = words_at(address, site.words)
        given = words.tolist()
        inputs = [
            object_at(given[k]) if dtype is None else array_at(given[k], dtype, given[k + 1 : stop])
            for dtype, k, stop in site.inputs
        ]
        try:
            outputs = site.function(*inputs)
        except HandBack:
            raise
        except BaseException as error:
            # A debugger must not find borrowed arrays in the traceback once their memory is gone.
            inputs.clear()
            traceback.clear_frames(error.__traceback__)
            inner = error.__traceback__.tb_next if error.__traceback__ else None
            error.with_traceback(tracebacks.leading_to(site.source, site.graph_name, inner))
            raise
        lent, position = [], site.first_output
        for (var, dtype, extents, is_carried), value in zip(site.outputs, outputs, strict=True):
            if dtype is None:
                self.objects[id(value) if is_carried else var] = value
                array = np.array(id(value))
            elif value is None and var.shape:
                words[position : position + 1 + var.ndim] = memoryview(bytes(8 + 8 * var.ndim)).cast("q")
                position += 1 + var.ndim
                continue
            else:
                array = np.asarray(dtype.type(0) if value is None else value, order="C")
                if array.base is not None:  # It may be a view of an input, which the program may reuse.
                    array = array.copy()
                fits = array.dtype == dtype and array.ndim == len(var.shape)
                for axis, extent in extents:
                    fits = fits and array.shape[axis] == extent
                if not fits:
                    raise TypeError(f"{site.source}: expected {var}, got {array.dtype}{list(array.shape)}")
            lent.append(array)
            for word in (site.address_of(array), *array.shape):
                words[position] = word
                position += 1
        self.lent = lent
