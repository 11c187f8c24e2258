"""How near worst-group and CVaR regression come to CVXPY's optimum, from a PyTorch function and from minibatches.

OMP_NUM_THREADS=1 python benchmarks/minimax_learning.py
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch

from saddlecast import minimax

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from minimax import learning

SEEDS = range(10, 15)


def losses(w):
    return (w.new_tensor(learning.X) @ w - w.new_tensor(learning.Y)) ** 2


def worst_group_by_autograd(start):
    return minimax.minimize_max(lambda w: [losses(w)[rows].mean() for rows in learning.GROUPS], start)


def cvar_by_autograd(start):
    tail = minimax.sets.Simplex(cap=1 / learning.WORST)
    gradients = minimax.gradients(lambda w, weights: weights @ losses(w))
    return minimax.solve(*gradients, start, torch.ones(learning.ROWS), y_set=tail)


def report(name, risk, points):
    excess = [risk(point) / learning.optimum(risk) - 1 for point in points]
    print(f"{risk.__name__}, {name}: above the optimum by {min(excess):.1e} to {max(excess):.1e}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for risk, by_autograd, by_minibatches in [
        (learning.worst_group, worst_group_by_autograd, learning.worst_group_from_minibatches),
        (learning.cvar, cvar_by_autograd, learning.cvar_from_minibatches),
    ]:
        starts = [torch.zeros(learning.COLUMNS, dtype=dtype) for dtype in (torch.float32, torch.float64)]
        report("least squares", risk, [np.linalg.lstsq(learning.X, learning.Y)[0]])
        report("autograd", risk, [by_autograd(start).x for start in starts])
        report("minibatches", risk, [by_minibatches(seed).x for seed in SEEDS])
