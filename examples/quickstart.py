"""Puts `varjit.jit` on four ordinary NumPy functions, checks the results and prints the speed-ups."""

import time
import timeit

import numpy as np

import varjit


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def diffuse(initial, steps):
    u = initial.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def smooth(signal, weight):
    out = np.empty_like(signal)
    level = signal[0]
    for i in range(len(signal)):
        level += weight * (signal[i] - level)
        out[i] = level
    return out


def milliseconds(function, args):
    return 1000 * min(timeit.repeat(lambda: function(*args), number=1, repeat=7))


def main():
    random = np.random.default_rng(0)
    calls = {
        gelu: (random.normal(size=2_000_000),),
        softmax: (random.normal(size=(2_000, 1_000)),),
        diffuse: (random.random((200, 200)), 200),
        smooth: (random.random(200_000), 0.1),
    }
    print(f"{'':8}{'NumPy':>12}{'varjit':>12}{'speed-up':>10}{'first call':>12}")
    for function, args in calls.items():
        fast = varjit.jit(function, strict=True)  # The same as writing @varjit.jit above it.
        start = time.perf_counter()
        result = fast(*args)
        first = 1000 * (time.perf_counter() - start)
        np.testing.assert_allclose(result, function(*args), rtol=1e-12, atol=1e-14, strict=True)
        before, after = milliseconds(function, args), milliseconds(fast, args)
        print(f"{function.__name__:8}{before:9.2f} ms{after:9.2f} ms{before / after:9.1f}x{first:9.0f} ms")
    print("Every result matches NumPy's.\n")
    print(varjit.jit(softmax).explain(*calls[softmax]))


if __name__ == "__main__":
    main()
