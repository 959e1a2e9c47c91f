"""Uneven classes, probabilities, rejection, enrolment and speed, beside a release and the peers.

python benchmarks/classify_gallery.py RELEASE_CHECKOUT [PART ...]

Each checkout runs in a process of its own, on one thread, and times are processor seconds. FAISS is
measured if it can be imported.
"""

import ast
import importlib.util
import os
import subprocess
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from harness import real_data, report
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dasksub

MODELS = ("DSL", "CRC", "AbsCRC", "SRMPClassifier")
EVEN = (
    "uci_optdigits uci_pendigits uci_letter uci_wdbc uci_sonar uci_ionosphere uci_wine usps isolet "
    "alphadigits yaleb_32x32 orl salinas_a dsa cnae9"
)
SLOW_FOR_SRMP = ("banking77", "usps", "uci_letter")  # in a release without the shortlist
MADE = {"1,000 classes": 0.05, "1,000 noisy classes": 0.5}


@cache
def split(name):
    """The gallery and its labels, and then the queries and theirs."""
    if name in MADE:
        X, y = dasksub.make_subspaces(53_000, 384, n_clusters=1000, noise=MADE[name], outliers=0)
        enrolled = np.arange(len(y)) - np.searchsorted(y, y) < 50
    else:
        data = real_data(name)
        X, y = data["X"].astype(np.float32), data["y"]
        if name == "orl":
            X = X.reshape(400, 56, 2, 46, 2).mean(axis=(2, 4))
        numbers = np.arange(len(y))
        enrolled = numbers < data["n_train"] if "n_train" in data else numbers % 2 == 0
    X, gallery, queries = X.reshape(len(X), -1), enrolled & (y >= 0), ~enrolled & (y >= 0)
    return X[gallery], y[gallery], X[queries], y[queries]


@cache
def fitted(name, model):
    return getattr(dasksub, model)().fit(*split(name)[:2])


def cut(y):
    """Which samples are left when every fourth class is cut to five."""
    rng, kept = np.random.default_rng(0), np.ones(len(y), bool)
    for label in np.unique(y)[::4]:
        kept[rng.permutation(np.flatnonzero(y == label))[5:]] = False
    return kept


def clocked(function, repeats=2):
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        result = function()
        seconds.append(time.process_time() - began)
    return min(seconds), result


def logistic(X, y):
    """As it comes, and with the strength that suits the data's units."""
    options = {"class_weight": "balanced", "max_iter": 300}
    yield LogisticRegression(**options).fit(X, y)
    yield LogisticRegression(C=10, **options).fit(X, y)
    yield make_pipeline(StandardScaler(), LogisticRegression(**options)).fit(X, y)


def uneven(is_release):
    found = {}
    for name in "banking77", "uci_optdigits":
        X, y, queries, truth = split(name)
        kept, small = cut(y), y % 4 == 0
        models = {m: getattr(dasksub, m)().fit(X[kept], y[kept]) for m in MODELS[:2]}
        for m in MODELS[:2]:
            model = getattr(dasksub, m)().fit(X[~small], y[~small])
            models[f"{m}, enrolled"] = model.partial_fit(X[kept & small], y[kept & small])
        if not is_release:
            models |= {m: getattr(dasksub, m)().fit(X[kept], y[kept]) for m in MODELS[2:]}
            models |= dict(enumerate(logistic(X[kept], y[kept])))
        found[name] = {
            key: 100 * balanced_accuracy_score(truth, model.predict(queries))
            for key, model in models.items()
        }
    return found


def show_uneven(now, release):
    for name, found in now.items():
        peers = [found.pop(at) for at in range(3)]
        report(f"{name}, balanced logistic regression", ", ".join(f"{p:.1f}" for p in peers))
        for key, accuracy in found.items():
            was = f", release {release[name][key]:.1f}" if key in release[name] else ""
            least = max(peers) - {"DSL": 0, "CRC": 4}.get(key, np.nan)
            target = None if np.isnan(least) else f"{least:.1f}"
            report(f"{name}, {key}", f"{accuracy:.1f}{was}", target, accuracy >= least)


def even(is_release):
    found = {}
    for name in ["banking77", *EVEN.split()]:
        *_, queries, truth = split(name)
        for model in MODELS[: 3 if name in SLOW_FOR_SRMP else 4]:
            found[name, model] = 100 * fitted(name, model).score(queries, truth)
    return found


def show_even(now, release):
    for name in ["banking77", *EVEN.split()]:
        pairs = [(m, now[name, m], release[name, m]) for m in MODELS if (name, m) in now]
        measured = ", ".join(f"{model} {new:.1f} ({old:.1f})" for model, new, old in pairs)
        report(name, measured, "-0.5", all(new >= old - 0.5 for _, new, old in pairs))
    report(
        "DSL on banking77", f"{now['banking77', 'DSL']:.2f}", 93.5, now["banking77", "DSL"] >= 93.5
    )


def calibration_error(probabilities, right, n_bins=15):
    bins = np.minimum(probabilities * n_bins, n_bins - 1).astype(int)
    return np.abs(np.bincount(bins, probabilities - right)).sum() / len(bins)


def meaning(is_release):
    if is_release:
        return None
    X, y, queries, truth = split("banking77")
    classes = np.random.default_rng(0).permutation(77)[17:]
    kept, known = np.isin(y, classes), np.isin(truth, classes)
    found = {"1-NN": roc_auc_score(known, (queries @ X[kept].T).max(axis=1))}
    for model in MODELS:
        result = dasksub.score(fitted("banking77", model), queries, probability=True)
        error = calibration_error(result["probability"].values, result["label"].values == truth)
        closed = getattr(dasksub, model)().fit(X[kept], y[kept])
        typicality = dasksub.score(closed, queries)["typicality"].values
        found[model] = error, np.mean(typicality[known] < 0.05), roc_auc_score(known, typicality)
    return found


def show_meaning(now, _):
    report("the distance to the nearest sample", f"AUC {now['1-NN']:.4f}")
    for model in MODELS:
        error, lost, area = now[model]
        measured = f"calibration error {error:.3f}, {lost:.1%} of known lost, AUC {area:.4f}"
        met = error <= 0.03 and 0.04 <= lost <= 0.06 and area > now["1-NN"]
        report(model, measured, "0.03, 4 to 6%, 1-NN's", met)


def faiss_search(X, y, queries):
    import faiss

    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    seconds, (_, nearest) = clocked(lambda: index.search(queries, 1), 1)
    return len(queries) / seconds, y[nearest[:, 0]]


def speed(is_release):
    found = {}
    for name, kind in [
        *((name, "DSL") for name in ("banking77", "mnist", *MADE)),
        ("banking77", "CRC"),
        ("banking77", "SRMPClassifier"),
    ]:
        (X, y, queries, truth), model = split(name), fitted(name, kind)
        model.predict(queries[:99]), dasksub.score(model, queries[:99])  # loads the compiled loops
        repeats = 1 if is_release and (name in MADE or kind != "DSL") else 2
        seconds, labels = clocked(lambda m=model, q=queries: m.predict(q), repeats)
        row = {"predict": len(queries) / seconds, "labels": labels, "truth": truth}
        if kind != "SRMPClassifier":
            seconds, result = clocked(lambda m=model, q=queries: dasksub.score(m, q), repeats)
            row["score"] = len(queries) / seconds
            row["one"] = clocked(lambda m=model, q=queries: m.predict(q[:1]), 10)[0]
            if not is_release:
                whole = model.classes_[model.class_scores(queries).argmax(axis=1)]
                row["exact"] = bool(((labels == whole) & (result["label"] == whole)).all())
        if kind == "DSL" and not is_release and importlib.util.find_spec("faiss"):
            row["faiss"] = faiss_search(X, y, queries[:1000])
        found[name, kind] = row
    return found


def agreement(labels, others):
    return np.mean(np.equal(labels, others))


def show_speed(now, release):
    for (name, kind), row in now.items():
        was, title = release[name, kind], f"{kind} on {name}"
        new, old = (100 * agreement(each["labels"], row["truth"]) for each in (row, was))
        same = agreement(row["labels"], was["labels"])
        measured = f"{new:.2f}% (release {old:.2f}%), {same:.2%}"
        report(title, f"{measured} the release's labels", "-0.3", new >= old - 0.3)
        for call, target in ("predict", 5), ("score", 2.5):
            if call in row:
                ratio = row[call] / was[call]
                measured = f"{row[call]:,.0f}/s (release {was[call]:,.0f}/s), {ratio:.1f} times"
                report(f"  {call}", measured, None if kind == "CRC" else target, ratio >= target)
        if "one" in row:
            report("  one query", f"{1e3 * row['one']:.2f} ms (release {1e3 * was['one']:.2f} ms)")
            report("  the labels of scoring every class", row["exact"])
        if "faiss" in row:
            rate, labels = row["faiss"]
            report("  FAISS, exact", f"{rate:,.0f}/s, {agreement(labels, row['truth'][:1000]):.1%}")


def enrolment(is_release):
    """The seconds to enrol a class of five, and then to predict, on a small and a large gallery."""
    found = {}
    for kind in MODELS[: 2 if is_release else 4]:
        for n_classes in 50, 500:
            X, y = dasksub.make_subspaces(20 * n_classes, 128, n_clusters=n_classes, outliers=0)
            model, times = getattr(dasksub, kind)().fit(X, y), []
            for label in range(-3, 0):
                enrol = clocked(lambda m=model, X=X, c=label: m.partial_fit(-X[:5], [c] * 5), 1)
                times.append([enrol[0], clocked(lambda m=model, X=X: m.predict(X[:1]), 1)[0]])
            found[kind, len(y)] = 1e3 * np.min(times, axis=0)
    return found


def show_enrolment(now, release):
    for key, times in now.items():
        was = " (release {:.0f} and {:.0f})".format(*release[key]) if key in release else ""
        report("{}, {:,} samples".format(*key), "{:.0f} ms, then {:.0f} ms".format(*times) + was)


PARTS = {
    "uneven": (uneven, show_uneven, "Balanced accuracy, with every fourth class cut to 5 samples"),
    "even": (even, show_even, "Accuracy on whole galleries, with the release's in brackets"),
    "meaning": (meaning, show_meaning, "banking77: probabilities, and 17 classes held out"),
    "speed": (speed, show_speed, "Queries a second"),
    "enrolment": (enrolment, show_enrolment, "Enrolling five samples, and the next prediction"),
}


def plain(value):
    """Without NumPy's types, so that its text is a literal."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def measure_with(checkout, role, parts):
    path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command, env = [sys.executable, __file__, role, *parts], {**os.environ, **threads}
    printed = subprocess.check_output(command, env=env | {"PYTHONPATH": path}, text=True)
    return ast.literal_eval(printed)


if __name__ == "__main__":
    first, *parts = sys.argv[1:] or sys.exit(__doc__)
    parts = parts or list(PARTS)
    if first in ("--as-release", "--as-current"):
        warnings.simplefilter("ignore")
        print(plain([PARTS[part][0](first == "--as-release") for part in parts]))
    else:
        release = measure_with(Path(first).resolve(), "--as-release", parts)
        now = measure_with(Path(__file__).resolve().parent.parent, "--as-current", parts)
        for part, *results in zip(parts, now, release, strict=True):
            print(PARTS[part][2])
            PARTS[part][1](*results)
