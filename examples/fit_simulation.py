"""Recover an epidemic's rates from noisy case counts, by differentiating through its simulation."""

import numpy as np
import scipy.optimize

import varjit

STEPS_PER_DAY = 10


def simulate(rates, days):
    """The share of a population that is infectious on each day."""
    contact, incubation, recovery = rates[0], rates[1], rates[2]
    susceptible, exposed, infectious = 0.99, 0.0, 0.01
    daily = np.empty(days)
    for day in range(days):
        for _ in range(STEPS_PER_DAY):
            infected = contact * susceptible * infectious / STEPS_PER_DAY
            fallen_ill = incubation * exposed / STEPS_PER_DAY
            susceptible -= infected
            exposed += infected - fallen_ill
            infectious += fallen_ill - recovery * infectious / STEPS_PER_DAY
        daily[day] = infectious
    return daily


def misfit(rates, observed):
    return np.sum((np.log(simulate(rates, len(observed))) - np.log(observed)) ** 2)


def main():
    true_rates = np.array([0.6, 0.25, 0.15])
    observed = simulate(true_rates, 120) * np.random.default_rng(0).lognormal(0, 0.02, 120)
    guess, bounds = np.array([0.4, 0.4, 0.1]), [(0.01, 2)] * 3
    fit = scipy.optimize.minimize(varjit.value_and_grad(misfit), guess, (observed,), jac=True, bounds=bounds)
    print(f"true rates:   {true_rates}\nfitted rates: {fit.x.round(3)}, after {fit.nfev} simulations")
    return true_rates, fit.x


if __name__ == "__main__":
    main()
