"""The robust multinomial logistic model, fitted to a duality gap.

Each module imports only from those before it: `problem`, `presolve`, `hessian`, `certificate`, `line_search`,
`newton`, `preconditioner`, `multipliers`, `search` and `fitting`.
"""

from .fitting import MultinomialFit, fit_multinomial

__all__ = ["MultinomialFit", "fit_multinomial"]
