"""The compiled ODE for the iterate's mean m and covariance C, and its integrator.

    dm/dt = −γ·G        dC/dt = −γ·(AC + CA) + γ²·Q

Each kind of data is a model whose `forces` method gives G, A and Q. Here Q is already divided by d and the batch size.
"""
