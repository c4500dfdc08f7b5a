"""Train a small network, written in plain NumPy, to tell three spirals apart."""

from itertools import pairwise

import numpy as np

import varjit


def spirals(random, count=600):
    labels, radii = np.arange(count) % 3, random.uniform(0.1, 1, count)
    angles = 2 * np.pi * labels / 3 + 5 * radii + random.normal(0, 0.15, count)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1), labels


def predict(layers, x):
    for layer in layers[:-1]:
        x = np.maximum(x @ layer["weights"] + layer["bias"], 0)
    return x @ layers[-1]["weights"] + layers[-1]["bias"]


def loss(layers, x, labels):
    logits = predict(layers, x)
    logits -= logits.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(x)), labels])


@varjit.jit(strict=True)
def train_step(layers, x, labels, rate):
    """The forward pass, the backward pass and the update are one native function."""
    value, gradients = varjit.value_and_grad(loss)(layers, x, labels)
    for layer, gradient in zip(layers, gradients):
        for name in layer:
            layer[name] -= rate * gradient[name]
    return value


def main():
    random = np.random.default_rng(0)
    layers = [
        {"weights": random.normal(0, np.sqrt(2 / inputs), (inputs, outputs)), "bias": np.zeros(outputs)}
        for inputs, outputs in pairwise([2, 32, 32, 3])
    ]
    x, labels = spirals(random)
    for step in range(1501):
        value = train_step(layers, x, labels, 0.2)
        if step % 300 == 0:
            print(f"step {step:4}: loss {value:.4f}")
    x, labels = spirals(random)
    accuracy = np.mean(predict(layers, x).argmax(axis=1) == labels)
    print(f"accuracy on new points: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
