"""Plans against every other schedule at its best scale, and the time that plans and idealised rates take."""

import math
import time
import warnings

import numpy as np
from _timing import timed
from scipy.optimize import minimize_scalar

import saddlecast as sc

CPU = {"clock": time.process_time}


def power_law(d, radius, noise_std=0.0):
    data, teacher = sc.Gaussian(sc.spectra.power_law(d, 1.25)), sc.spectra.power_law_teacher(d, 1.25, 0.75)
    return sc.Problem(
        data, radius=radius, teacher=teacher, noise_std=noise_std, start=sc.spectra.random_vector(d, seed=0)
    )


def excess_risks(problem, horizon):
    floor = sc.optimum(problem).objective

    def excess(rate):
        return min(sc.forecast(problem, learning_rate=rate, times=[horizon]).objective[-1] - floor, 1e3)

    def at_best_scale(shape):
        return minimize_scalar(lambda log_rate: excess(shape(math.exp(log_rate))), bounds=(-6, 1.5)).fun

    planned = sc.plan(problem, horizon=horizon)
    return {
        "constant": at_best_scale(float),
        "linear": at_best_scale(lambda rate: sc.schedules.Linear(rate, horizon=horizon)),
        "cosine": at_best_scale(lambda rate: sc.schedules.Cosine(rate, horizon=horizon)),
        "line search": excess("line-search"),
        "Polyak": excess("polyak"),
        "planned": excess(planned),
        "planned, 400 real runs": sc.simulate(
            problem, learning_rate=planned, times=[horizon], runs=400, seed=0
        ).objective.mean()
        - floor,
    }


def main():
    warnings.filterwarnings("ignore", ".*(diverged|without bound)")
    for radius, noise_std, horizon in ((0.3, 0, 10), (0.3, 0, 100), (0.1, 0.5, 30)):
        found = excess_risks(power_law(200, radius, noise_std), horizon)
        constant, *others, planned, _ = found.values()
        print(f"δ = {radius}, η = {noise_std}, horizon {horizon}:", ", ".join(f"{k} {v:.3g}" for k, v in found.items()))
        print(f"  {constant / planned:.2f}x under constant (target 1.9), {min(others) / planned:.2f}x under all (1.15)")
    for d, radius, horizon in (
        (200, 0.3, 100),
        (10**4, 0.3, 100),
        (10**6, 0.3, 100),
        (math.inf, 0.3, 100),
        (10**6, 0.3, 1e4),
        (200, 0, 1000),
    ):
        seconds, _ = timed(lambda d=d, r=radius, t=horizon: sc.plan(power_law(d, r), horizon=t), **CPU)
        print(f"plan at d = {d}, δ = {radius}, horizon {horizon:g}: {seconds:.1f} s (target 5 s)")
    plain = power_law(800, 0).replace(data=sc.Gaussian(sc.spectra.spread(800, 2.8)), teacher=np.full(800, 800**-0.5))
    for problem in (plain.replace(radius=radius) for radius in (0.3, 1.3, 3.6)):
        for rule in ("polyak", "line-search"):
            seconds, curves = timed(lambda p=problem, r=rule: sc.forecast(p, learning_rate=r, times=1e4), **CPU)
            print(
                f"{rule} to t = 10⁴, regime {sc.optimum(problem).regime}: {seconds:.3f} s (target 1 s), {curves.status}"
            )


if __name__ == "__main__":
    main()
