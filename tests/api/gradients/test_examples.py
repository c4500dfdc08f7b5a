import numpy as np

from examples import fit_simulation, train_network


def test_fit_recovers_the_rates():
    np.testing.assert_allclose(*fit_simulation.main(), rtol=0.03)


def test_network_learns():
    assert train_network.main() > 0.97
