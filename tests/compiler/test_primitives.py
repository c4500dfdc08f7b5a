import numpy as np
import pytest

from support.native import check_graph
from varjit.graph import ops
from varjit.graph.builder import Builder
from varjit.graph.core import Type


@pytest.mark.parametrize(
    "kind", [k for k, cls in ops.PRIMITIVES.items() if cls not in (ops.If, ops.Loop, ops.Custom)]
)
def test_native_code_agrees_with_the_evaluator_on_every_sample(kind):
    builder, arguments, results = Builder(kind), [], []
    for primitive, inputs in ops.PRIMITIVES[kind].samples(np.random.default_rng(0)):
        parameters = [builder.parameter(Type(array.dtype, array.shape)) for array in inputs]
        results += builder.emit(primitive, parameters).outputs
        arguments += inputs
    check_graph(builder.finish(results), arguments)
