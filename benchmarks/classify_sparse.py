"""The classifiers on sparse text and cells, with their defaults, beside scikit-learn's.

python benchmarks/classify_sparse.py [PART ...]

Times are processor seconds, so run it with OMP_NUM_THREADS=1.
"""

import sys
import time
import warnings

import numpy as np
import scipy.sparse
import zarr
from harness import data_folder, peak_bytes, real_data, report
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import LinearSVC

import dasksub


def sentences(step=1):
    """Every so many rows of the gallery and their labels, and then the queries and theirs."""
    X = scipy.sparse.csr_array(scipy.sparse.load_npz(data_folder() / "banking77_tfidf.npz"))
    data = real_data("banking77")
    y, n = data["y"], int(data["n_train"])
    return X[:n:step], y[:n:step], X[n:], y[n:]


def tried(model, X, y, queries, truth):
    clone(model).fit(X[::40], y[::40]).predict(queries[:9])  # loads the compiled loops
    began = time.process_time()
    model.fit(X, y)
    fitted = time.process_time()
    accuracy = 100 * model.score(queries, truth)
    rate = len(truth) / (time.process_time() - fitted)
    report(repr(model), f"{accuracy:.1f}%, fit {fitted - began:.1f} s, {rate:,.0f} queries/s")
    return accuracy


def text():
    """banking77 as TF-IDF, 10,003 x 23,608"""
    data = sentences()
    own = tried(dasksub.DSL(), *data)
    report("the process's peak", f"{peak_bytes() / 1e9:.2f} GB", "1 GB", peak_bytes() < 1e9)
    peer = tried(LinearSVC(), *data)
    report("DSL less LinearSVC", f"{own - peer:.1f} points", -2, own >= peer - 2)
    tried(dasksub.SRMPClassifier(), *data)


def small_text():
    """Every fifth row of that gallery"""
    for model in dasksub.DSL(), dasksub.CRC(), dasksub.AbsCRC(), LinearSVC():
        tried(model, *sentences(5))


def cells():
    """pbmc68k_reduced, 700 x 765: balanced accuracy over five folds"""
    store = zarr.open_group(data_folder() / "raw/pbmc68k_reduced.zarr", mode="r")
    parts = tuple(store["X"][name][:] for name in ("data", "indices", "indptr"))
    X, y = (
        scipy.sparse.csr_array(parts, tuple(store["X"].attrs["shape"])),
        store["obs/bulk_labels/codes"][:],
    )

    def folded(model):
        found = np.empty_like(y)
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
            found[test] = clone(model).fit(X[train], y[train]).predict(X[test])
        return 100 * balanced_accuracy_score(y, found)

    peers = [folded(LogisticRegression(class_weight=w, max_iter=500)) for w in (None, "balanced")]
    report("logistic regression, plain and balanced", "{:.1f}, {:.1f}".format(*peers))
    own = folded(dasksub.DSL())
    report("DSL", f"{own:.1f}", f"{max(peers):.1f}", own >= max(peers))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (text, small_text, cells)}
    for name in sys.argv[1:] or parts:
        print(parts[name].__doc__)
        parts[name]()
