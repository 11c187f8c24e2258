"""What an attacker may do to a table, in the columns' own units.

A `Threat` is what the user states. `resolve` checks it against a table's raw columns, and `encode` carries it over to
the features that a linear model sees, after scaling and one-hot encoding.
"""

from .encoded import EncodedThreat, OneHot, Scaled, encode
from .resolved import ResolvedThreat, attacking_rows, resolve
from .rules import Amount, Move, Switch
from .threat import Threat, refuse_norm, require_threat

__all__ = [
    "Amount",
    "EncodedThreat",
    "Move",
    "OneHot",
    "ResolvedThreat",
    "Scaled",
    "Switch",
    "Threat",
    "attacking_rows",
    "encode",
    "refuse_norm",
    "require_threat",
    "resolve",
]
