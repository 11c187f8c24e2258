"""The audit's search, on models whose trees are hidden from it, against the exact audit of the same models.

OMP_NUM_THREADS=1 python benchmarks/audit_search.py
"""

import time
from functools import partial

import numpy as np
from _timing import timed
from sklearn import datasets, ensemble

import saddlecast as sc

MODELS = {
    "extra trees": lambda: ensemble.ExtraTreesClassifier(20, max_depth=8, random_state=0),
    "gradient boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=50, random_state=0),
}
CASES = [(2, 2, 0.5), (3, 3, 0.3), (10, 2, 0.15)]  # Attacked columns, classes, and the amount.
TRAINED, AUDITED = 600, 300


class Opaque:
    """Hides a model's trees, as another library's would be."""

    def __init__(self, model):
        self.predict, self.predict_proba, self.classes_ = model.predict, model.predict_proba, model.classes_


def main():
    print("| model | columns | can be flipped | found | share of the fall in scores | seconds |")
    for name, make in MODELS.items():
        for seed, (columns, classes, amount) in enumerate(CASES):
            X, y = datasets.make_classification(
                TRAINED + AUDITED, max(columns, 5), n_informative=4, n_redundant=0, n_classes=classes, random_state=seed
            )
            X /= X.std(axis=0)
            model = make().fit(X[:TRAINED], y[:TRAINED])
            rows = X[TRAINED:], y[TRAINED:]
            threat = sc.Threat(dict.fromkeys(range(columns), amount))
            exact = sc.audit(model, *rows, threat=threat)
            search = partial(sc.audit, Opaque(model), *rows, threat=threat)
            seconds, found = timed(search, clock=time.process_time)
            reached = sc.audit(model, found.attacked, rows[1], threat=threat, radius=0).scores
            share = np.abs(reached - exact.scores).sum() / np.abs(exact.worst_scores - exact.scores).sum()
            print(f"| {name} | {columns} | {exact.harmed.sum()} | {found.harmed.sum()} | {share:.1%} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
