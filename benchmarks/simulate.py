"""`simulate`, `forecast` and `sweep` against batched NumPy and JAX, on the source paper's first figure.

Every contender is timed by the CPU time that it takes, summed over its threads. Compilation is left out.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import time

import numpy as np
from _timing import compare, timed

import saddlecast as sc

D, RUNS, HORIZON, RATE = 800, 30, 100, 0.3
SPECTRUM, TEACHER = sc.spectra.power_law(D, 1.25), sc.spectra.power_law_teacher(D, 1.25, 0.75)
START, MEAN = sc.spectra.random_vector(D, seed=0), np.sqrt(sc.spectra.power_law(D, 0.75) / D)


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


def simulate(problem, workers=1):
    return sc.simulate(problem, learning_rate=RATE, times=HORIZON, runs=RUNS, seed=0, workers=workers, progress=False)


def agreement(curves, iterates):
    return f"Final ‖X‖²: {curves.squared_norm[:, -1].mean():.4f} against {np.vecdot(iterates, iterates).mean():.4f}."


def main():
    cpu = {"clock": time.process_time}
    first, _ = timed(lambda: sc.simulate(least_squares(), learning_rate=RATE, times=1))
    print(f"first call, with compilation or loading from the cache: {first:.1f} s")
    ours, curves = timed(lambda: simulate(least_squares()), repeats=3, **cpu)
    ensemble, iterates = timed(numpy_runs, **cpu)
    compare("simulate, NumPy", ours=ours, baseline=ensemble, target=15, note=agreement(curves, iterates))
    seconds, iterates = timed(compiled_jax_runs(), **cpu)
    compare("simulate, JAX", ours=ours, baseline=seconds, target=5, note=agreement(curves, iterates))

    ours, curves = timed(lambda: simulate(mixture()), repeats=3, **cpu)
    seconds, iterates = timed(lambda: numpy_runs(logistic=True), **cpu)
    compare("simulate, logistic mixture", ours=ours, baseline=seconds, target=10, note=agreement(curves, iterates))

    one, two = (timed(lambda n=n: simulate(least_squares(), n), repeats=3)[0] for n in (1, 2))
    compare("simulate, two threads", ours=two, baseline=one, target=1.7, note="By the wall clock.")

    ours, _ = timed(lambda: sc.forecast(least_squares(), learning_rate=RATE, times=HORIZON), repeats=20, **cpu)
    compare("forecast, NumPy", ours=ours, baseline=ensemble, target=2000, note="The problem is made afresh each time.")

    large = sc.Problem(
        sc.Gaussian(sc.spectra.power_law(10**5, 1.25)),
        radius=0,
        teacher=sc.spectra.power_law_teacher(10**5, 1.25, 0.75),
        start=sc.spectra.random_vector(10**5, seed=0),
    )
    grid = {"radius": np.linspace(0.02, 1, 50), "learning_rate": np.geomspace(0.01, 2, 50)}
    ours, table = timed(lambda: sc.sweep(large, **grid, times=HORIZON, progress=False), **cpu)
    compare("50 × 50 sweep at d = 100,000", ours=ours, baseline=ensemble, target=1, note=f"{len(table):,} rows.")


if __name__ == "__main__":
    main()
