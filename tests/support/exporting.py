"""Runs exported files, and builds small graphs to export."""

import numpy as np
import pytest

from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Type


def graph_of(primitive, inputs):
    """A graph that applies one primitive to its parameters."""
    builder = Builder("sample")
    parameters = [builder.parameter(Type(x.dtype, x.shape), f"x{k}") for k, x in enumerate(inputs)]
    return builder.finish(builder.emit(primitive, parameters).outputs)


def primitive_samples():
    """The samples of every primitive that has no blocks and does not call Python."""
    kinds = [
        kind for kind in ops.PRIMITIVES.values() if kind not in (ops.If, ops.Loop, ops.Custom, ops.HostCall)
    ]
    return [sample for kind in kinds for sample in kind.samples(np.random.default_rng(0))]


class Model:
    """An ONNX model in onnxruntime, taking and giving complex arrays as NumPy's."""

    def __init__(self, contents):
        onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
        onnx.checker.check_model(contents, full_check=True)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = runtime.InferenceSession(contents, options)
        self.inputs = {item.name: item.shape for item in self.session.get_inputs()}
        self.outputs = {item.name: item.shape for item in self.session.get_outputs()}

    def __call__(self, *arrays):
        arrays = [np.asarray(array) for array in arrays]
        feeds = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in arrays]
        return self.session.run(None, dict(zip(self.inputs, feeds, strict=True)))


def assert_close(got, expected, ulps=64):
    """A complex result may be given as its parts, along a last axis."""
    got, expected = np.asarray(got), np.asarray(expected)
    if expected.dtype.kind == "c" and got.dtype.kind == "f":
        got = np.ascontiguousarray(got).view(expected.dtype)[..., 0]
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=ulps * limits.eps, atol=limits.tiny)
    else:
        np.testing.assert_array_equal(got, expected)
