"""LRR's default outlier scores and mask, beside scikit-learn's isolation forest.

Name parts to run only those: odds, faces, sentences, clean, screening.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import zarr
from harness import real_data, report, timed
from sklearn.ensemble import IsolationForest
from sklearn.metrics import f1_score, roc_auc_score

import dasksub


def ours(X):
    with warnings.catch_warnings(action="ignore"):
        model = dasksub.lrr(X)
    return np.asarray(model.outlier_scores_), np.asarray(model.outliers_)


def forest(X):
    margins = IsolationForest(random_state=0).fit(X).decision_function(X)
    return -margins, margins < 0


METHODS = {"LRR": ours, "forest": forest}


def odds():
    data, table = real_data("odds"), []
    print("| Data | Shape | Outliers | AUC | Forest's | F1 | Forest's | Flagged | Forest's |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in sorted({key.partition("/")[0] for key in data}):
        X, y = data[f"{name}/X"], data[f"{name}/y"].ravel()
        found = [method(X) for method in METHODS.values()]
        table.append(
            [roc_auc_score(y, scores) for scores, _ in found]
            + [f1_score(y, mask) for _, mask in found]
        )
        cells = [f"{value:.3f}" for value in table[-1]] + [f"{m.mean():.1%}" for _, m in found]
        print(f"| `{name}` | {len(X):,} x {X.shape[1]} | {y.mean():.1%} | {' | '.join(cells)} |")
    auc, forest_auc, f1, forest_f1 = np.mean(table, axis=0)
    report("mean AUC", f"{auc:.3f}, forest {forest_auc:.3f}")
    report("mean F1", f"{f1:.3f}, forest {forest_f1:.3f}")


def faces():
    data = real_data("yale_caltech_rebuilt")
    X, is_clutter = data["X"].reshape(len(data["y"]), -1), data["y"] < 0
    for name, method in METHODS.items():
        scores, mask = method(X)
        auc, right = roc_auc_score(is_clutter, scores), np.mean(mask == is_clutter)
        report(f"Yale-Caltech, {name}", f"AUC {auc:.4f}, mask right on {right:.1%}")


def sentences():
    """Ten classes, with 2% of rows from the others and 2% of noise of the same length."""
    data, rng = real_data("banking77"), np.random.default_rng(0)
    X, y = data["X"].astype(np.float32), data["y"]
    own = X[y < 10]
    extra = len(own) // 50
    noise = rng.standard_normal((extra, X.shape[1]), np.float32)
    noise *= np.linalg.norm(own, axis=1).mean() / np.linalg.norm(noise, axis=1, keepdims=True)
    mixed = np.vstack([own, rng.choice(X[y >= 10], extra, replace=False), noise])
    kinds = np.repeat(["own", "other classes", "noise"], [len(own), extra, extra])
    for name, method in METHODS.items():
        scores, mask = method(mixed)
        for kind in "other classes", "noise":
            among = np.isin(kinds, ["own", kind])
            auc, recall = roc_auc_score(kinds[among] == kind, scores[among]), mask[kinds == kind]
            report(f"banking77, {kind}, {name}", f"AUC {auc:.3f}, recall {recall.mean():.0%}")
        report(f"banking77, its own rows, {name}", f"{mask[kinds == 'own'].mean():.1%} flagged")


def clean():
    for name, X in {
        "subspaces": dasksub.make_subspaces(20_000, outliers=0)[0],
        "mnist": real_data("mnist")["X"].reshape(-1, 784),
    }.items():
        shares = (f"{who} {method(X)[1].mean():.2%}" for who, method in METHODS.items())
        report(f"{name}, flagged", ", ".join(shares))


def screening(n=1_000_000):
    """Both are fitted beforehand, and read the rows from Zarr. Only LRR writes its results."""
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "data.zarr"), Path(folder, "scores.zarr")
        dasksub.make_subspaces(n, out=data)
        store = zarr.open_group(data, mode="r")
        X, step = store["X"], store["X"].chunks[0]
        model, trees = dasksub.lrr(X[::50]), IsolationForest(random_state=0).fit(X[::50])
        seconds, result = timed(lambda: dasksub.score(model, data, out=out))
        right = np.mean(np.asarray(result["outlier"]) == (store["y"][:] < 0))
        theirs, _ = timed(lambda: [trees.predict(X[at : at + step]) for at in range(0, n, step)])
    rates = f"{n / seconds:,.0f} rows/s, forest {n / theirs:,.0f} ({theirs / seconds:.1f} times)"
    report(f"screening {n:,} x 128", f"{rates}, mask right on {right:.3%}")


PARTS = {part.__name__: part for part in (odds, faces, sentences, clean, screening)}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
