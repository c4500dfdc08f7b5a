import dataclasses
import functools
import itertools
import math

import numpy as np
import pytest

from support.tracing import Traced, check, wave
from varjit.graph import ops
from varjit.tracer import Unsupported, trace

LENGTHS = [wave(n) for n in (20, 23, 5, 1, 0)]


def test_the_graph_does_not_grow_with_the_count():
    def f(x, steps):
        for _ in range(steps):
            x[1:] += 0.1 * x[:-1]

    sizes = {len(trace(f, (wave(5), steps)).graph.ordered_ops()) for steps in (100, 1_000_000)}
    assert len(sizes) == 1


def test_a_sum_that_starts_as_a_python_int():
    def f(x):
        total = 0
        for value in x:
            total += value
        return total

    traced = check(f, *LENGTHS[3:], wave(20).astype(np.float32), wave(20).astype(np.int8), *LENGTHS[:3])
    assert traced.loops == 1


def test_an_inner_sum_that_may_not_run():
    def f(a):
        kinds = []
        for i in range(len(a)):
            total = 0
            for j in range(i):
                total += a[i, j]
            a[i, i] = total / 2
            kinds.append(total)
        return kinds

    assert check(f, wave(400).reshape(20, 20)).loops == 2


def test_a_sum_that_becomes_an_array():
    def f(x, n):
        total = 0
        for k in range(n):
            total = total + x * k
        return total

    check(f, *((wave(3), n) for n in (20, 0, 1, 2, 30)))


def test_ranges_with_any_bounds():
    def f(x, start, stop, step):
        seen = 0.0
        for i in range(start, stop, step):
            seen = seen * 0.5 + x[i]
        for i in reversed(range(start, stop)):
            seen = seen * 0.5 + i
        return seen

    cases = [(0, 40, 1), (3, 37, 4), (39, -1, -2), (5, 5, 1), (-30, 9, 3), (0, 41, 1), (9, 2, 2)]
    check(f, *((wave(40), *bounds) for bounds in cases))


def test_bounds_that_depend_on_the_data():
    def f(x, starts):
        out = np.zeros(len(starts) - 1)
        for row in range(len(starts) - 1):
            for k in range(starts[row], starts[row + 1]):
                out[row] += x[k]
        return out

    check(f, (wave(9), np.array([0, 2, 2, 9])), (wave(9), np.array([0, 5, 3, 10])))


def test_iterators():
    def f(x, y):
        total = 0.0
        for i, (a, b) in enumerate(zip(x, reversed(y)), 1):
            total += i * a - b
        for a, b in itertools.pairwise(x):
            total += a * b
        for i, j in itertools.product(range(len(x)), range(2)):
            total += x[i] * j
        for (i, j), value in np.ndenumerate(np.outer(x, y)):
            total += value * (i - j)
        for k in itertools.count(3):
            if k * k > len(x):
                break
        return total, k

    assert check(f, (wave(20), wave(18)), (wave(17), wave(19))).loops >= 6


def test_break_continue_else_and_return():
    def f(rows):
        total, last = 0.0, -1
        for i in range(len(rows)):
            for value in rows[i]:
                if value > 50:
                    return "huge", i
                if value < -2.9:
                    break
                if value < 0:
                    continue
                total += value
            else:
                last = i
                continue
            if total > 200:
                break
        else:
            total = -total
        return total, last

    grid = wave(18 * 18).reshape(18, 18)
    check(f, grid, grid * 0.9, grid * 20, grid * 0.9 + (grid > 0) * 9 - (grid < -2.99), grid[:2, :3])


def test_while_loops():
    def collatz(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        else:
            steps *= 10
        return steps

    def search(x, wanted):
        low, high = 0, len(x)
        while True:
            middle = (low + high) // 2
            if low >= high:
                return None
            if x[middle] == wanted:
                return middle
            low, high = (middle + 1, high) if x[middle] < wanted else (low, middle)

    check(collatz, 6, 1, 7, 9)
    check(search, *((np.arange(0.0, 40, 2), wanted) for wanted in (8.0, 9.0, 38.0)))


def test_a_loop_that_may_not_run_returns_its_argument():
    def f(x):
        while x.max() > 1:
            x = x / 2
        return x

    assert len(check(f, wave(4), wave(4) / 9).traces) == 1


def test_only_the_first_iteration_writes_the_argument():
    def f(x, n):
        for _ in range(n):
            x[0] = 1
            x = x * 0.5
        return x

    check(f, *((wave(4), n) for n in (20, 0, 1, 25)))


def test_swapped_arrays_are_written_in_place():
    def two(u, steps):
        v = u.copy()
        for _ in range(steps):
            v[1:-1] = (u[2:] + u[:-2]) / 2
            if np.abs(u - v).max() < 0.05:
                break
            u, v = v, u
        return u

    def three(a, b, c, steps):
        for _ in range(steps):
            c[1:-1] = 2 * b[1:-1] - a[1:-1] + 0.1 * (b[2:] + b[:-2])
            a, b, c = b, c, a
        return b, b.sum()

    assert check(two, *((wave(9), steps) for steps in (20, 0, 1, 2, 3, 90))).loops == 1
    traced = check(three, *((wave(6), wave(6, 1), wave(6, 2), steps) for steps in (20, 21, 22, 0)))
    assert len(traced.primitives(ops.Update)) == 3


def test_arrays_handed_down_the_line():
    def f(x, steps):
        before, now = x.copy(), x * 0.9
        for _ in range(steps):
            after = 2 * now - before
            after[0] = 0
            before, now = now, after
        return now

    assert check(f, (wave(5), 30)).loops == 1


def test_the_best_so_far_may_be_the_argument():
    def f(x, rows):
        best = x
        for row in rows:
            if row.sum() > best.sum():
                best = row * 1
        return best

    check(f, (wave(3), wave(60).reshape(20, 3)), (wave(3) + 50, wave(60).reshape(20, 3)))


@dataclasses.dataclass
class Body:
    position: np.ndarray
    age: int = 0


def test_tuples_dicts_and_objects_are_carried():
    def step(state):
        return {"x": state["x"] + state["v"], "v": state["v"] * 0.9}

    def f(state, body, steps):
        pair, local = (0, state["x"]), Body(state["v"])
        for k in range(steps):
            state = step(state)
            pair = (pair[0] + k, pair[1] * 0.5)
            local = Body(local.position + 1, local.age + 1)
            body.position += state["v"]
            body.age += 1
        return state, pair, local

    calls = [({"x": wave(3), "v": wave(3, 1)}, Body(wave(3)), steps) for steps in (20, 21, 1, 2)]
    assert check(f, *calls[:2]).loops == 1
    check(f, *calls)


def test_an_array_may_grow():
    def f(x):
        kept = np.zeros(0)
        for value in x:
            if value > 0:
                kept = np.append(kept, value)
        return kept

    check(f, *LENGTHS)


@pytest.mark.parametrize(
    "join", [np.array, np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack, np.sum, list, len]
)
def test_lists_are_appended_to_then_joined(join):
    def rows(x, steps):
        found = [x]
        for _ in range(steps):
            found.append(found[-1] * 0.9)
        return join(found)

    def matrices(x):
        return join([np.outer(x[:2], x[:3]) * value for value in x if value > 0])

    assert check(rows, (wave(3), 20), (wave(3), 25)).loops == 1
    assert check(matrices, wave(20), wave(40)).loops == 1


def test_a_list_that_always_grows_is_allocated_once():
    def f(x):
        found = []
        for value in x:
            found.append(value)
            found.append(-value)
        return np.array(found)

    traced = check(f, wave(20), wave(30))
    assert not traced.primitives(ops.If)


def test_lists_that_grew_are_still_lists():
    def f(x):
        found, k = [], 0
        while k < len(x):
            for j in range(k % 3):
                found.append((k + j, x[k]))
            k += 1
        total = 0.0
        for position, value in found:
            total += position * value
        return found, total, found[0], max(value for _, value in found), bool(found)

    check(f, wave(20), wave(25))


def test_other_uses_of_a_list_unroll_the_loop():
    def f(x):
        found = []
        for k in range(20):
            found.append(x * k)
        found[3] += 1
        found.reverse()
        return found.pop(), found[16], tuple(found[:2])

    assert check(f, wave(3)).loops == 0


def test_an_appended_array_that_is_written_later():
    def f(x):
        found, y = [], x.copy()
        for _ in range(20):
            y += 1
            found.append(y)
        return np.array(found)

    check(f, wave(3))


def test_loops_over_objects_are_unrolled():
    def f(x, layers):
        for k in range(len(layers)):
            x = np.tanh(x * layers[f"w{k}"])
        return x

    assert check(f, (wave(3), {f"w{k}": wave(3, k) for k in range(20)})).loops == 0


def test_a_long_list_of_numbers_is_a_loop():
    def f(x, coefficients):
        total = np.zeros_like(x)
        for c in coefficients:
            total = total * x + c
        return total

    assert check(f, (wave(3) / 4, wave(40).tolist())).loops == 1


def test_generators_run_in_step_with_their_consumer():
    def positives(x):
        for k, value in enumerate(x):
            if value > 0:
                yield k, value

    def f(x):
        total = 0.0
        for k, value in positives(x):
            x[(k + 1) % len(x)] *= -1
            total += value
            if total > 15:
                break
        return total

    def builtins(x):
        squares = sum(v * v for v in x if v > 0)
        found = (
            any(v > 2.9 for v in x),
            all(v < 2.9 for v in x),
            next((k for k, _ in positives(x) if k > 3), -1),
        )
        folded = functools.reduce(lambda a, b: a * 0.5 + b, map(abs, filter(lambda v: v < 1, x)), 0.0)
        return squares, found, folded, math.prod(x[:3]), min(x), max(range(len(x)), key=lambda k: x[k])

    assert check(f, *LENGTHS[:2]).loops == 1
    check(builtins, *LENGTHS)


def test_an_error_in_a_late_iteration_keeps_earlier_writes():
    def f(x, order):
        for k in range(len(order)):
            x[order[k]] += k
            assert x[0] < 100

    check(f, (wave(5), np.arange(30) % 5), (wave(5), np.arange(30) // 4), (wave(5), np.zeros(30, int)))


def test_a_body_that_always_raises():
    def f(x, starts):
        for _ in range(starts[0]):
            x[0] = 5
            raise ValueError("ran")
        return x + 1

    check(f, (wave(2), np.array([0])), (wave(2), np.array([3])))


def test_closures_carry_their_variables():
    def f(x):
        count = 0

        def note(value):
            nonlocal count
            if value > 0:
                count += 1

        for value in x:
            note(value)
        return count

    assert check(f, *LENGTHS[:2]).loops == 1


def test_a_long_loop_that_needs_python_objects_is_refused():
    def f(x):
        table = {}
        for k in range(10_000):
            table[k] = x[0]
        return table

    with pytest.raises(Unsupported, match="dict key") as caught:
        Traced(f)(wave(2))
    assert caught.value.source.line == f.__code__.co_firstlineno + 3


def test_lists_as_stacks_and_queues():
    def visit(heights, depth_first):
        seen, pending, order = np.zeros(len(heights), bool), [(0, 0.0)], []
        while pending:
            node, cost = pending.pop() if depth_first else pending.pop(0)
            order.append(node)
            for child in (2 * node + 1, 2 * node + 2):
                if child < len(heights) and not seen[child]:
                    seen[child] = True
                    pending.append((child, cost + heights[child]))
        order.reverse()
        return order, order[1::3], cost

    assert check(visit, (wave(20), True), (wave(20), False)).loops


def test_a_list_as_a_table():
    def f(a, b):
        above = [0] * (len(b) + 1)
        for x in a:
            row = [0] * (len(b) + 1)
            for j, y in enumerate(b):
                row[j + 1] = above[j] + 1 if x == y else max(above[j + 1], row[j])
            above = row
        return above

    assert check(f, *((np.arange(n) % 3, np.arange(n + 9) % 5) for n in (18, 25))).loops == 2


def test_an_item_of_a_long_list_is_still_itself():
    def f(x):
        table, arrays = [[0.0] * 2 for _ in range(20)], [x * k for k in range(20)]
        table[2][1] = x[0]
        arrays[3][0] = 7
        return table[2], arrays[3]

    check(f, wave(2))


def test_nested_comprehensions_are_nested_loops():
    assert check(lambda x: np.array([[a * b for b in x] for a in x]), wave(18), wave(19)).loops == 2


def test_only_loops_that_fuse_are_unrolled():
    def pointwise(x):
        for _ in range(5):
            x = np.sin(x)
        return x

    def stencil(x):
        for _ in range(5):
            x[1:] += x[:-1]

    assert (check(pointwise, wave(99)).loops, check(stencil, wave(99)).loops) == (0, 1)


def test_a_step_whose_sign_depends_on_the_data():
    def f(x, bounds):
        for k in range(bounds[0], bounds[1], bounds[2]):
            x[k] += x.sum()

    check(f, *((wave(9), np.array(bounds)) for bounds in ([0, 9, 2], [8, 0, -3], [3, 5, -1], [0, 4, 0])))


def test_a_list_may_stay_empty_in_a_function_that_writes():
    def f(x):
        events = []
        for k in range(len(x)):
            if x[k] > 5:
                x[k] = 0
                events.append((k, 2 * k))
        return np.array(events)

    check(f, wave(20), wave(20) * 2)


def test_the_best_row_is_a_view():
    def f(rows):
        best = rows[0]
        for k in range(len(rows)):
            if rows[k].sum() > best.sum():
                best = rows[k]
            rows[k // 2] *= 0.9
        best[0] = 7
        return best

    assert check(f, wave(60).reshape(20, 3), wave(90, 1).reshape(30, 3)).loops == 1
