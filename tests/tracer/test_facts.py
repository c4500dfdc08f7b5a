"""Assumptions are true of the sample, and imply what they were made for."""

import itertools
from unittest.mock import Mock

import numpy as np

from varjit.graph import sizes
from varjit.graph.sizes import Symbol
from varjit.runtime import reference
from varjit.tracer import Spec, trace
from varjit.tracer.context import Context, Supervisor
from varjit.tracer.facts import Condition, Facts


def facts_with(**samples):
    facts, symbols = Facts([]), [Symbol(name) for name in samples]
    facts.samples.update(zip(symbols, samples.values()))
    return facts, *symbols


def test_a_proof_assumes_nothing():
    facts, n = facts_with(n=5)
    assert facts.ensure(n - 1 - Symbol("i", 0, n - 1))
    assert facts.assumptions == []


def test_a_question_about_entry_symbols_gets_the_samples_answer():
    facts, n = facts_with(n=5)
    assert facts.decide(n - 9) is False
    assert facts.assumptions == [8 - n]
    assert facts.known(Condition(n - 20)) is False


def test_a_bound_on_a_loop_index_becomes_one_on_its_count():
    facts, n, m = facts_with(n=9, m=5)
    assert facts.ensure(n - 2 - Symbol("i", 0, m - 1))
    assert facts.assumptions == [n - m - 1]


def test_what_varies_in_a_loop_is_undecided():
    facts, n = facts_with(n=9)
    assert facts.decide(Symbol("i", 0, n - 1) - 3) is None
    assert facts.assumptions == []


def test_a_branch_knows_its_condition_only_inside():
    facts, n = facts_with(n=9)
    i = Symbol("i", 0, n - 1)
    with facts.assuming(Condition(i, "!=")):
        assert facts.proves(i - 1)
    assert not facts.proves(i - 1)


def test_hoisted_assumptions_imply_the_condition_for_every_size():
    n, m = Symbol("n"), Symbol("m")
    i = Symbol("i", 0, m - 1)
    j = Symbol("j", 0, sizes.maximum(n - i, 0) - 1)
    indices = [
        i + j,
        2 * i - j,
        i * j,
        (i + j) // 2,
        (i + 1) % 3 + j,
        sizes.minimum(i, j),
        sizes.maximum(i, j - 2),
    ]
    hoisted = 0
    for index, limit in itertools.product(indices, [n - 1, n * m, m + 2]):
        facts = Facts([])
        facts.samples.update({n: 6, m: 3})
        if not facts.ensure(limit - index):
            continue
        hoisted += bool(facts.assumptions)
        assert all(facts.sample(assumption) >= 0 for assumption in facts.assumptions)
        for values in itertools.product(range(7), repeat=4):
            given = dict(zip((n, m, i, j), values))
            is_reached = given[i] < given[m] and given[j] < given[n] - given[i]
            if is_reached and all(sizes.evaluate(size, given) >= 0 for size in facts.assumptions):
                assert sizes.evaluate(limit - index, given) >= 0
    assert hoisted > 3


def test_a_product_of_sizes_is_safe_only_while_they_are_small():
    facts, n, m = facts_with(n=1000, m=2**40)
    assert facts.cannot_overflow(n * n * n)
    assert not facts.cannot_overflow(m * m)
    assert any(sizes.evaluate(size, {n: 2**21}) < 0 for size in facts.assumptions)


def test_a_conjunction_implies_each_of_its_conditions():
    context = Context("f", Mock(spec=Supervisor))
    first, second = Condition(Symbol("i") - 1), Condition(Symbol("j") - 3, "!=")
    builder, tests = context.builder, [context.test(condition) for condition in (first, second)]
    both = builder.elementwise("where", *tests, builder.constant(False))
    assert context.implied_by(both, True) == [first, second]
    assert context.implied_by(both, False) == []
    either = builder.elementwise("logical_or", *tests)
    assert context.implied_by(either, False) == [first.negated(), second.negated()]


def test_a_slice_does_not_cap_a_named_size():
    program = trace(lambda x: x[:1000] + 1, [Spec(("n",))], {})
    for length in (3, 1000, 2500):
        x = np.arange(float(length))
        np.testing.assert_array_equal(reference.run(program, [x]), x[:1000] + 1)
