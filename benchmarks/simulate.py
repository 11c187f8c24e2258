"""`simulate`, `forecast` and `sweep` against batched NumPy and JAX, on the source paper's first figure.

Every contender is timed by the CPU time that it takes, summed over its threads. Compilation is left out.
Name cases to run only those: `python benchmarks/simulate.py standard paired`.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import functools
import importlib.util
import sys
import time

import numpy as np
from _timing import compare, timed

import saddlecast as sc

D, RUNS, HORIZON, RATE = 800, 30, 100, 0.3
SPECTRUM, TEACHER = sc.spectra.power_law(D, 1.25), sc.spectra.power_law_teacher(D, 1.25, 0.75)
START, MEAN = sc.spectra.random_vector(D, seed=0), np.sqrt(sc.spectra.power_law(D, 0.75) / D)
CPU = {"clock": time.process_time}


def least_squares():
    return sc.Problem(sc.Gaussian(SPECTRUM), radius=0.3, teacher=TEACHER, start=START)


def mixture():
    classes = [sc.Gaussian(SPECTRUM, mean=label * MEAN, label=label) for label in (1, -1)]
    return sc.Problem(classes, radius=0.1, loss="logistic", start=START)


def numpy_runs(*, logistic=False):
    """All runs at once, with no temporary as large as the iterates. It measures nothing on the way."""
    generator, spreads, radius = np.random.default_rng(0), np.sqrt(SPECTRUM), 0.1 if logistic else 0.3
    x, rows = np.tile(START, (RUNS, 1)), np.empty((RUNS, D))
    for _ in range(HORIZON * D):
        generator.standard_normal(out=rows)
        rows *= spreads
        norms = np.sqrt(np.vecdot(x, x))
        if logistic:  # By symmetry, label·sample is drawn from the positive class.
            rows += MEAN
            slopes = -1 / (1 + np.exp(np.vecdot(rows, x) - radius * norms))
        else:
            residuals = np.vecdot(rows, x) - rows @ TEACHER
            slopes = residuals + np.copysign(radius * norms, residuals)
        x *= (1 - RATE / D * radius * np.abs(slopes) / norms)[:, None]
        rows *= (RATE / D * slopes)[:, None]
        x -= rows
    return x


def compiled_jax_runs():
    import jax
    import jax.numpy as jnp

    spreads, teacher, start = (jnp.asarray(v, jnp.float32) for v in (np.sqrt(SPECTRUM), TEACHER, START))

    def step(x, key):
        row, norm = spreads * jax.random.normal(key, (D,)), jnp.linalg.norm(x)
        residual = row @ (x - teacher)
        slope = residual + jnp.sign(residual) * 0.3 * norm
        return x - RATE / D * (slope * row + 0.3 * jnp.abs(slope) * x / norm), None

    def run(key):
        return jax.lax.scan(step, start, jax.random.split(key, HORIZON * D))[0]

    keys = jax.random.split(jax.random.key(0), RUNS)
    compiled = jax.jit(jax.vmap(run)).lower(keys).compile()
    return lambda: np.asarray(compiled(keys))


def simulate(problem, workers=1, rate=RATE):
    return sc.simulate(problem, learning_rate=rate, times=HORIZON, runs=RUNS, seed=0, workers=workers, progress=False)


def agreement(curves, iterates):
    return f"Final ‖X‖²: {curves.squared_norm[:, -1].mean():.4f} against {np.vecdot(iterates, iterates).mean():.4f}."


@functools.cache
def ensemble():
    return timed(numpy_runs, **CPU)


def standard():
    ours, curves = timed(lambda: simulate(least_squares()), repeats=3, **CPU)
    seconds, iterates = ensemble()
    compare("simulate, NumPy", ours=ours, baseline=seconds, target=15, note=agreement(curves, iterates))
    if importlib.util.find_spec("jax") is None:
        print("simulate, JAX: skipped, since JAX is not installed.")
        return
    seconds, iterates = timed(compiled_jax_runs(), **CPU)
    compare("simulate, JAX", ours=ours, baseline=seconds, target=5, note=agreement(curves, iterates))


def logistic():
    ours, curves = timed(lambda: simulate(mixture()), repeats=3, **CPU)
    seconds, iterates = timed(lambda: numpy_runs(logistic=True), **CPU)
    compare("simulate, logistic mixture", ours=ours, baseline=seconds, target=10, note=agreement(curves, iterates))


def threads():
    one, two = (timed(lambda n=n: simulate(least_squares(), n), repeats=3)[0] for n in (1, 2))
    compare("simulate, two threads", ours=two, baseline=one, target=1.7, note="By the wall clock.")


def forecast():
    ours, _ = timed(lambda: sc.forecast(least_squares(), learning_rate=RATE, times=HORIZON), repeats=20, **CPU)
    note = "The problem is made afresh each time."
    compare("forecast, NumPy", ours=ours, baseline=ensemble()[0], target=6000, note=note)


def grid():
    large = sc.Problem(
        sc.Gaussian(sc.spectra.power_law(10**5, 1.25)),
        radius=0,
        teacher=sc.spectra.power_law_teacher(10**5, 1.25, 0.75),
        start=sc.spectra.random_vector(10**5, seed=0),
    )
    axes = {"radius": np.linspace(0.02, 1, 50), "learning_rate": np.geomspace(0.01, 2, 50)}
    ours, table = timed(lambda: sc.sweep(large, **axes, times=HORIZON, method="ode", progress=False), **CPU)
    compare("50 × 50 sweep at d = 100,000", ours=ours, baseline=ensemble()[0], target=1, note=f"{len(table):,} rows.")


def paired():
    """The sweep makes its 16 forecasts too."""
    problem, rates = least_squares(), np.geomspace(0.03, 1, 16)
    sc.sweep(problem, learning_rate=rates, times=1, runs=1)
    settings = {"times": HORIZON, "method": "ode", "runs": RUNS, "seed": 0, "progress": False}
    ours, table = timed(lambda: sc.sweep(problem, learning_rate=rates, **settings), **CPU)
    seconds, risks = timed(lambda: [simulate(problem, rate=rate).adversarial_risk for rate in rates], **CPU)
    gap = np.abs(table.adversarial_risk[table.source == "simulation"] / np.ravel(risks) - 1).max()
    note = f"The risks differ by at most {gap:.1e}."
    compare("sweep with runs over 16 rates", ours=ours, baseline=seconds, target=2, note=note)


CASES = {case.__name__: case for case in (standard, logistic, threads, forecast, grid, paired)}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= CASES.keys():
        sys.exit(f"The cases are {', '.join(CASES)}.")
    first, _ = timed(lambda: sc.simulate(least_squares(), learning_rate=RATE, times=1))
    print(f"first call, with compilation or loading from the cache: {first:.1f} s")
    for name in sys.argv[1:] or CASES:
        CASES[name]()
