import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import varjit
from varjit.drawing.layout import lay_out

SVG = "{http://www.w3.org/2000/svg}"


def normalise(x, out):
    scale = np.sqrt(np.full(3, 4.0)).sum()
    wasted = np.exp(x)  # noqa: F841
    centred = x - x.mean(axis=0)
    out[:] = centred / scale
    return centred.max()


def two_layers(x, w):
    hidden = np.tanh(x @ w)  # </text><script>alert("\N")</script> &amp;
    for _ in range(100):
        hidden = np.tanh(hidden @ w)
    print(hidden)
    return hidden / hidden.sum()


@pytest.fixture(scope="module")
def graph():
    return varjit.trace(normalise, varjit.Spec(("n", 3)), varjit.Spec(("n", 3)))


def test_a_graph_shows_its_vars_and_ops(graph):
    assert graph.name == "normalise" and graph.is_dynamic
    x, out = graph.parameters
    assert (x.name, x.dtype, x.device, x.owner, x.value) == ("x", np.float64, "cpu", None, None)
    assert x.graph is graph and [str(size) for size in x.shape] == ["n", "3"]
    assert [sink.parameter for sink in graph.sinks] == [out] and [var.shape for var in graph.results] == [()]
    (subtract,) = [op for op in graph.ordered_ops() if op.name == "subtract"]
    assert subtract.inputs[0] is x and subtract.outputs[0].name == "centred"
    assert subtract.source.line == normalise.__code__.co_firstlineno + 3
    assert subtract.arithmetic == 3 * x.shape[0] and subtract.traffic == 3 * 24 * x.shape[0]
    assert any(var.value == 6 for op in graph.ordered_ops() for var in op.outputs if not var.shape)
    assert not varjit.trace(normalise, np.ones((2, 3)), np.ones((2, 3))).is_dynamic


def test_passes_give_new_graphs(graph):
    before = str(graph)
    steps = dict(graph.passes())
    assert "exp(" in before and "exp(" not in str(steps["remove_dead_code"])
    assert str(list(steps.values())[-1]) == str(graph.optimise())
    assert str(graph) == before


def test_a_graph_runs_as_its_function_does(graph):
    for run in (graph.evaluate, graph.optimise().evaluate, graph.compile()):
        x, got, want = np.arange(15.0).reshape(5, 3), np.empty((5, 3)), np.empty((5, 3))
        assert run(x, got) == normalise(x, want) and (got == want).all()
        with pytest.raises(ValueError, match="does not fit"):
            run(np.ones((5, 4)), np.ones((5, 4)))


def test_a_call_that_cannot_be_traced_says_why():
    with pytest.raises(varjit.CompileError, match="ValueError"):
        varjit.trace(normalise, np.ones((2, 3)), np.ones(7))


@pytest.fixture(scope="module")
def layers():
    return varjit.trace(two_layers, np.ones((200, 200)), np.ones((200, 200)))


def test_the_picture_boxes_kernels_inside_their_loop(layers, capsys):
    root = ElementTree.fromstring(layers._repr_svg_())
    (loop,) = root.iterfind(f".//{SVG}g[@class='region']")
    assert "for _ in range(100):" in "".join(loop.itertext())
    assert any("tanh" in "".join(box.itertext()) for box in loop.iterfind(f".//{SVG}g[@class='kernel']"))
    assert "host call: print" in "".join(root.find(f".//{SVG}g[@class='host']").itertext())
    assert '<script>alert("\\N")</script> &amp;' in "".join(root.itertext())
    assert capsys.readouterr().out == ""


def test_the_page_is_self_contained_and_source_stays_text(layers, tmp_path):
    layers.draw(tmp_path / "graph.html")
    page = (tmp_path / "graph.html").read_text()
    assert "<svg" in page and not re.search(r"<script|<link|src=|href=|url\(", page)
    with pytest.raises(ValueError, match=r"\.html, \.svg, \.dot"):
        layers.draw(tmp_path / "graph.png")


def test_dot_has_a_cluster_for_each_kernel(layers):
    dot = layers.to_dot()
    kernels = varjit.jit(two_layers).explain(np.ones((200, 200)), np.ones((200, 200))).kernels
    assert len(re.findall(r'graph \[label="kernel \d+', dot)) == len(kernels)
    assert 'alert(\\"\\\\N\\")</script> &amp;amp;' in dot
    declared = set(re.findall(r"^\s*(n\d+) \[", dot, re.MULTILINE))
    assert {end for edge in re.findall(r"(n\d+) -> (n\d+)", dot) for end in edge} == declared


def test_laid_out_boxes_do_not_overlap_and_edges_run_down():
    random = np.random.default_rng(0)
    sizes = {node: tuple(random.uniform(40, 300, 2)) for node in range(30)}
    links = [(a, b) for a, b in itertools.combinations(sizes, 2) if random.random() < 0.1]
    layout = lay_out(sizes, links)
    for a, b in itertools.combinations(layout.items.values(), 2):
        assert abs(a.x - b.x) >= (a.width + b.width) / 2 or a.y + a.height < b.y or b.y + b.height < a.y
    assert list(layout.routes) == links
    assert all(p[1] <= q[1] for route in layout.routes.values() for p, q in itertools.pairwise(route))
