"""How often `minimize_max`, with defaults, matches the known optima of constrained problems, scaled or shifted.

OMP_NUM_THREADS=1 python benchmarks/minimax_constraints.py [jac] [vjp] [differences]
"""

import sys
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from minimax.constrained import CONSTRAINED, disguises, falsely_successful, solved


def count(path):
    good, runs = [], 0
    for name, build in CONSTRAINED.items():
        for disguise, case, *factors in disguises(build()):
            result, runs = case.run(path), runs + 1
            if solved(case, result, *factors):
                good.append(result.evaluations)
            else:
                print(f"  {name}, {disguise}: {result.value:.9g} for {case.problem.optimum:.9g}. {result.message}")
    print(f"{path}: {len(good)} of {runs}; median {np.median(good):.0f} evaluations, most {max(good):,}")


def count_shifted(path, origin=1e9):
    cases = [build() for build in CONSTRAINED.values()]
    runs = [(case, case.shifted(origin).run(path)) for case in cases]
    successes = sum(result.success for _, result in runs)
    optimal = sum(abs(result.value - case.problem.optimum) <= 1e-4 for case, result in runs)
    false = sum(falsely_successful(case, result, origin) for case, result in runs)
    print(f"{path}, shifted by {origin:g}: {successes} of {len(runs)} succeed, {false} falsely; {optimal} are optimal")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for path in sys.argv[1:] or ["jac", "vjp", "differences"]:
        count(path)
        count_shifted(path)
