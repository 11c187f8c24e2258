"""The exact fit to n rows: its risk on new rows and on its own, against n.

Each module imports only from those before it. `curve` is the result and `exact_fit` the fit itself. Gaussian models go
through `one_row`, `target_law`, `one_weight`, `fixed_point` and `state_equations`, or else through `drawn_fits`. Real
rows go through `real_rows`. `choosing` has the public function.
"""
