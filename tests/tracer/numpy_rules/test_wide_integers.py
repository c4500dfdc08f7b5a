"""Python's ints in [0, 2**64), and the products and shifts that are masked back into that range."""

import math
import random
import shutil
import warnings

import numpy as np
import pytest

import varjit
from benchmarks.c_library import Library
from support.drawing import agree, assert_identical, check, function_of
from support.exporting import Model
from support.sharing import native_lines, python_lines

MASK = 2**64 - 1
SEEDS = [2**63 + 12345, MASK, 1, 2**63 - 1, 2**63, 0, 0x9E3779B97F4A7C15]
BYTES = np.arange(200, dtype=np.uint8) * 7


def stays_native(function, *calls):
    """Every call agrees with Python's, and none is handed to it."""
    jitted = check(function, *calls)
    for args in calls:
        report = jitted.explain(*args)
        assert report.kernels and not report.host_calls and not report.parts
    assert jitted.cache_info().fallbacks == 0


def linear_congruential(state, n):
    out = np.empty(n)
    for k in range(n):
        state = (state * 6364136223846793005 + 1) % 2**64
        out[k] = (state >> 11) * 2.0**-53 + state / 2**64
    return out, state


def xorshift(state):
    state ^= (state << 13) & MASK
    state ^= state >> 7
    state ^= state << 17
    return state & MASK


def shifted(state, n):
    out = np.empty(n, np.uint64)
    for k in range(n):
        out[k] = state = xorshift(state)
    return out, state


def splitmix(state, n):
    counts = np.zeros(13, np.int64)
    for _ in range(n):
        state += 0x9E3779B97F4A7C15
        state &= MASK
        z = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 & MASK
        z *= 0x94D049BB133111EB
        z %= 1 << 64
        counts[(z ^ (z >> 31)) % len(counts)] += 1
    return counts, state


def permuted_congruential(state, n):
    total = 0
    for _ in range(n):
        old, state = state, (state * 6364136223846793005 + 1442695040888963407) & MASK
        bits, turn = (((old >> 18) ^ old) >> 27) & 0xFFFFFFFF, old >> 59
        total ^= ((bits >> turn) | (bits << (-turn & 31))) & 0xFFFFFFFF
    return total, state


def redundancy_check(crc, n):
    for _ in range(n):
        crc = (crc >> 1) ^ 0xC96C5795D7870F42 if crc & 1 else crc >> 1
    return crc


def extremes(state, n):
    least, most, kept = MASK, 0, []
    for _ in range(n):
        state = (~state * 0xD1342543DE82EF95 - 7) & MASK
        least, most = min(least, state), max(most, state)
        kept.append(state)
    return least, most, kept, least - 2**63, float(most), np.uint64(most), divmod(most, 1000), bool(least)


@pytest.mark.parametrize(
    "function", [linear_congruential, shifted, splitmix, permuted_congruential, redundancy_check, extremes]
)
def test_generators(function):
    stays_native(function, *((seed, 300) for seed in SEEDS))
    stays_native(function, (5, 300), (6, 300), (2**62 + 1, 300), (MASK, 300))


def test_hashes_that_start_small():
    def hashes(data):
        fnv, small, polynomial = 0xCBF29CE484222325, 1, 0
        for byte in data:
            fnv = ((fnv ^ int(byte)) * 0x100000001B3) & MASK
            small = (small ^ int(byte)) * 0xCC9E2D51
            small &= 0xFFFFFFFF
            polynomial = (polynomial * 1_000_003 + int(byte)) % 2**64
        return fnv, small, polynomial

    stays_native(hashes, (BYTES,), (BYTES[::-1].copy(),), (BYTES[:150],))


def test_seeds_that_may_be_negative():
    def streams(seeds, out):
        for row in range(len(seeds)):
            state = int(seeds[row])
            for k in range(out.shape[1]):
                state = (state * 6364136223846793005 + 1) & MASK
                out[row, k] = state

    stays_native(streams, (np.arange(-20, 20), np.zeros((40, 30), np.uint64)))
    for function in (shifted, redundancy_check):
        jitted = varjit.jit(function)
        for seed in (3, -3, -(2**63), 4):
            with warnings.catch_warnings(action="ignore", category=varjit.FallbackWarning):
                agree(jitted, function, seed, 300)


def test_tables_and_arrays():
    keys = (2**64 - 59, 3, 2**63, 0xDEADBEEFDEADBEEF)

    def mix(words, data):
        total = 0
        for k in range(len(data)):
            total = (total + keys[data[k] % 4] * int(words[k % 3])) & MASK
            words[k % 3] ^= total
        return total, words * total

    stays_native(mix, (np.array(SEEDS[:3], np.uint64), BYTES))


def stepped(x, seed):
    state, total = seed & MASK, 0.0
    for k in range(len(x)):
        state = (state * 6364136223846793005 + 1) % 2**64
        total += x[k] * (state >> 60) * math.comb(k + 60, 2)
    return total, state


def test_gradients():
    x = np.ones(30)
    expected = [stepped(row, 7)[0] for row in np.eye(30)]
    np.testing.assert_array_equal(varjit.grad(lambda x, seed: stepped(x, seed)[0])(x, MASK + 8), expected)


def test_exports(tmp_path):
    x, seed = np.ones(30), 2**62 + 1
    exported, expected = varjit.export(stepped, x, varjit.Spec((), int)), stepped(x, seed)
    exported.save(tmp_path / "stepped.vj")
    loaded = varjit.load(tmp_path / "stepped.vj")
    assert_identical(loaded(x, seed), expected)
    assert varjit.jit(lambda x: loaded(x, seed)[1] >> 1, strict=True)(x) == expected[1] >> 1
    exported.save(tmp_path / "stepped.onnx")
    assert [each.item() for each in Model((tmp_path / "stepped.onnx").read_bytes())(x, seed)] == [*expected]
    if shutil.which("cc"):
        exported.save(tmp_path / "libstepped.so")
        assert [*Library(tmp_path / "libstepped.so")(x=x, seed=seed).values()] == [*expected]


def test_a_changing_seed_compiles_twice():
    jitted = varjit.jit(shifted, strict=True, cache=False)
    for seed in SEEDS:
        agree(jitted, shifted, seed, 300)
    assert jitted.cache_info().compiles == 2


def test_python_takes_over_with_the_whole_number():
    def unmasked(state, out):
        for k in range(len(out)):
            product = state * 6364136223846793005
            state = (product + 1) & MASK
            out[k] = state >> 40
            if k == 250:
                out[k] = product % 1000
        return product, state

    jitted = varjit.jit(unmasked)
    for seed in (*SEEDS, -5, 2**70):
        with warnings.catch_warnings(action="ignore", category=varjit.FallbackWarning):
            agree(jitted, unmasked, seed, np.zeros(300, np.int64))


def test_unmasked_values_that_are_carried():
    def total(words, out):
        found = 0
        for k in range(len(words)):
            found += int(words[k])
            out[k] = found > 5
        return found

    def tripled(state):
        for _ in range(200):
            state = state * 3 + 1
        return state

    small = np.arange(300, dtype=np.uint64), np.zeros(300)
    agree(jitted := varjit.jit(total), total, *small)
    assert "found +=" in native_lines(jitted, *small) and not python_lines(jitted, *small)
    with warnings.catch_warnings(action="ignore", category=varjit.FallbackWarning):
        agree(varjit.jit(total), total, np.full(300, MASK), np.zeros(300))
        jitted = varjit.jit(tripled)
        for seed in SEEDS:
            agree(jitted, tripled, seed)


def test_a_sum_that_is_also_masked_stays_checked_in_its_place():
    def parities(x, out):
        total = 0
        for k in range(len(x)):
            total += int(x[k]) * int(x[k])
            out[k] = total & 1
        return total

    small, large = np.arange(300), np.arange(300) * 2**22
    jitted = varjit.jit(parities)
    assert jitted.explain(small, np.zeros(300)).kernels
    agree(jitted, parities, small, np.zeros(300))
    assert jitted.cache_info().fallbacks == 0
    with pytest.warns(varjit.FallbackWarning):
        agree(jitted, parities, large, np.zeros(300))


def expression(rng, depth):
    if not depth:
        return rng.choice(
            ["a", "b", "c", "a", "b", "3", "-7", "2**63", "2**64 - 1", "2**64", "6364136223846793005"]
        )
    left, right = (f"({expression(rng, depth - rng.randint(1, depth))})" for _ in range(2))
    return rng.choice(
        [
            *(
                f"{left} {sign} {right}"
                for sign in ("+", "-", "*", "*", "&", "|", "^", "%", "//", "<", "==", ">=")
            ),
            *(
                f"{left} {end}"
                for end in ("% 2**64", "& (2**64 - 1)", "& (2**64 - 1)", "% 2**32", "<< 17", ">> 9")
            ),
            *(f"{left} << ({right} % 70)", f"{left} >> ({right} & 127)", f"~{left}", f"-{left}"),
        ]
    )


def program(rng):
    first, second, third = (expression(rng, 2) for _ in range(3))
    if rng.random() < 0.5:
        return f"return {expression(rng, 3)}, ({expression(rng, 3)}) % 2**64"
    end = rng.choice(["", " % 2**64", " & (2**64 - 1)", " & (2**64 - 1)"])
    step = f"a, b = ({first}) & (2**64 - 1), ({second}){end} if a & 4 else ({third}) % 2**64"
    return f"for _ in range(20):\n    {step}\n    if abs(b) >> 99:\n        break\nreturn a, b"


@pytest.mark.filterwarnings("ignore::varjit.FallbackWarning")
@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    rng = random.Random(seed)
    for _ in range(3):
        body = program(rng)
        function = function_of(body, "a, b, c")
        jitted = varjit.jit(function, strict=True, cache=False)
        for _ in range(12):
            a, b = (rng.choice([*SEEDS, rng.getrandbits(64), rng.getrandbits(20)]) for _ in range(2))
            agree(jitted, function, a, b, rng.choice([-(2**63), -9, 0, 5, 2**63 - 1]))
