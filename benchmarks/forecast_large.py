"""A forecast at d = 10⁶ against SciPy's DOP853 on every eigenvalue, by CPU time on one core."""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import math
import resource
import time

import numpy as np
from _timing import compare, timed
from scipy.integrate import solve_ivp

import saddlecast as sc

D, RADIUS, RATE, TIMES = 10**6, 0.3, 0.3, np.append(0, np.geomspace(0.1, 100, 19))
SPECTRUM, TEACHER = sc.spectra.power_law(D, 1.25), sc.spectra.power_law_teacher(D, 1.25, 0.75)
START = sc.spectra.random_vector(D, seed=0)


def forecast():
    problem = sc.Problem(sc.Gaussian(SPECTRUM), radius=RADIUS, teacher=TEACHER, start=START)
    return sc.forecast(problem, learning_rate=RATE, times=TIMES, progress=False).adversarial_risk


def coefficients(state):
    """The adversarial risk, and the weights of the data and of the attack in the drift."""
    mean, variance = state.reshape(2, D)
    spread, norm = math.sqrt(SPECTRUM @ ((mean - TEACHER) ** 2 + variance)), math.sqrt(mean @ mean + variance.sum())
    bend, reach = RADIUS * math.sqrt(2 / math.pi), RADIUS * norm
    return (spread**2 + reach**2) / 2 + bend * norm * spread, 1 + bend * norm / spread, RADIUS**2 + bend * spread / norm


def direct(tolerance):
    def velocity(_, state):
        (mean, variance), (risk, data, attack) = state.reshape(2, D), coefficients(state)
        curvature = data * SPECTRUM
        drift = -RATE * (curvature * (mean - TEACHER) + attack * mean)
        return np.concatenate([drift, 2 * RATE * (RATE * risk / D * SPECTRUM - (curvature + attack) * variance)])

    start, scales = np.append(START, np.zeros(D)), np.repeat([D**-0.5, 1 / D], D)
    solved = solve_ivp(velocity, TIMES[[0, -1]], start, "DOP853", TIMES, rtol=tolerance, atol=0.01 * tolerance * scales)
    return np.array([coefficients(state.copy())[0] for state in solved.y.T])


def main():
    ours, risks = timed(forecast, repeats=5, clock=time.process_time)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    exact = direct(1e-9)
    for tolerance in (1e-4, 1e-5, 1e-6, 1e-7):  # The baseline gets the loosest tolerance that is accurate enough.
        seconds, theirs = timed(lambda tolerance=tolerance: direct(tolerance), clock=time.process_time)
        if (error := np.abs(theirs / exact - 1).max()) <= 1e-6:
            break
    note = f"Errors {np.abs(risks / exact - 1).max():.0e} and {error:.0e}. The whole process peaked at {peak:.0f} MB."
    compare("forecast at d = 10⁶", ours=ours, baseline=seconds, target=250, note=note)


if __name__ == "__main__":
    main()
