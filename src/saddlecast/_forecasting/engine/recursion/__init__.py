"""Forecasts on Gaussian data for any optimizer and attack, by a recursion for each weight's moments, step by step.

A step costs the same at any batch size, which is where this beats real runs. On real rows it does not.

Each weight and its momentum buffer are taken to be jointly normal, and independent of the others. The gradient is
linearised about the mean, with the curvature H and the sampling variance Q:

    G = G_data + Σσ·p + λm          H = H_data + Σσ·h + λ          Q = Q_data + Σ(I − σ²)(h²v + R)
    cov(w, g) = H·v                 cov(b, g) = H·cov(w, b)        var g = H²v + Q/B + χ·Σσ²R

The sums are over contrasts. The norm supplies p, h and R, and σ and I are the mean and the mean square of the loss's
slope in the reach. The optimizer then moves the moments.
"""
