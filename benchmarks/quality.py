"""The default estimators beside LightGBM's, by five-fold cross-validation on two threads."""

from collections.abc import Iterator
from functools import partial

from lightgbm import LGBMClassifier, LGBMRegressor

from siluet.tabular import SNNClassifier, SNNRegressor
from tables import TABLES, cross_validate
from timing import print_table


def rows() -> Iterator[list[str]]:
    for name, table in TABLES.items():
        ours = SNNClassifier if table.classifies else SNNRegressor
        theirs = partial(LGBMClassifier if table.classifies else LGBMRegressor, verbose=-1)
        results = [
            cross_validate(table, partial(make, n_jobs=2, random_state=0))
            for make in (ours, theirs)
        ]
        scores = [f"{score:.4f}" if table.classifies else f"{score:,.0f}" for score, _ in results]
        yield [f"{name}, {table.metric}", *scores, *(f"{seconds:.2g}" for _, seconds in results)]


if __name__ == "__main__":
    print_table(
        "Mean of five folds", ["", "siluet", "LightGBM", "siluet's fit, s", "LightGBM's, s"], rows()
    )
