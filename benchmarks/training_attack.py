"""A ramped training radius with a clean share, at d = 800: the ODE and `simulate` against a plain NumPy loop."""

import numpy as np
from scipy.special import expit, roots_hermitenorm

import saddlecast as sc

D, RUNS, RATE, TIMES = 800, 200, 0.5, np.array([0.5, 1, 2, 4])
RADIUS, CLEAN_SHARE, NOISE, RAMP = 0.3, 0.3, 0.3, sc.schedules.Linear(0, horizon=3, final=0.6)
SPECTRUM, TEACHER = sc.spectra.power_law(D, 1.25), sc.spectra.power_law_teacher(D, 1.25, 0.75)
START, MEAN = sc.spectra.random_vector(D, seed=0), np.sqrt(sc.spectra.power_law(D, 0.75) / D)
CURVES = ("adversarial_risk", "risk", "squared_norm")


def problem_of(loss):
    settings = {"radius": RADIUS, "training_radius": RAMP, "clean_share": CLEAN_SHARE, "start": START, "loss": loss}
    if loss == "squared":
        return sc.Problem(sc.Gaussian(SPECTRUM), teacher=TEACHER, noise_std=NOISE, **settings)
    return sc.Problem([sc.Gaussian(SPECTRUM, mean=label * MEAN, label=label) for label in (1, -1)], **settings)


def measured(loss, x):
    """`CURVES` for each run, from the normal law of its scores."""
    norms = np.linalg.norm(x, axis=1)
    if loss == "squared":
        stds, reaches = np.sqrt((x - TEACHER) ** 2 @ SPECTRUM + NOISE**2), RADIUS * norms
        return (stds**2 + reaches**2) / 2 + np.sqrt(2 / np.pi) * stds * reaches, stds**2 / 2, norms**2
    nodes, weights = roots_hermitenorm(40)
    margins = x @ MEAN + nodes[:, None] * np.sqrt(x**2 @ SPECTRUM)
    return *(weights @ np.logaddexp(0, reach - margins) / weights.sum() for reach in (RADIUS * norms, 0)), norms**2


def plain_loop(loss):
    """With the shape (curves, runs, times). For the classes, label·sample is drawn from the positive one."""
    rng, x, found = np.random.default_rng(0), np.tile(START, (RUNS, 1)), []
    for step in range(round(TIMES[-1] * D)):
        rows = rng.standard_normal((RUNS, D)) * np.sqrt(SPECTRUM)
        radius, norms = RAMP(step / D), np.linalg.norm(x, axis=1)
        if loss == "squared":
            clean = np.vecdot(rows, x - TEACHER) - NOISE * rng.standard_normal(RUNS)
            attacked = clean + np.sign(clean) * radius * norms
        else:
            rows += MEAN
            clean, attacked = (-expit(reach - np.vecdot(rows, x)) for reach in (0, radius * norms))
        slopes = CLEAN_SHARE * clean + (1 - CLEAN_SHARE) * attacked
        x *= 1 - RATE / D * ((1 - CLEAN_SHARE) * radius * np.abs(attacked) / norms)[:, None]
        x -= RATE / D * slopes[:, None] * rows
        if step + 1 in TIMES * D:
            found.append(measured(loss, x))
    return np.moveaxis(found, 0, -1)


if __name__ == "__main__":
    for loss in ("squared", "logistic"):
        theirs, settings = plain_loop(loss), {"learning_rate": RATE, "times": TIMES, "progress": False}
        ode = sc.forecast(problem_of(loss), method="ode", **settings)
        runs = sc.simulate(problem_of(loss), runs=400, seed=0, **settings)
        expected = theirs.mean(axis=1)
        of_ode = np.abs([getattr(ode, name) for name in CURVES] / expected - 1).max()
        of_runs = np.abs([getattr(runs, name).mean(axis=0) for name in CURVES] / expected - 1).max()
        error = (theirs.std(axis=1) / expected).max() / np.sqrt(RUNS)
        print(f"{loss}: the ODE is within {of_ode:.2%}, and simulate {of_runs:.2%}. The loop's own error: {error:.2%}.")
