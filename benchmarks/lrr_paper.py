"""The LRR paper's tables: Hopkins155, and Yale-Caltech. Name parts to run only those."""

import sys
import warnings

import numpy as np
from harness import baselines, describe_machine, real_data, report, timed
from sklearn.metrics import roc_auc_score

import dasksub


def hopkins():
    """Each sequence's trajectories and motions."""
    data = real_data("hopkins155")
    names = [key.removesuffix("/X") for key in data if key.endswith("/X")]
    return {name: (data[f"{name}/X"].astype(float), data[f"{name}/labels"]) for name in names}


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


def held_out(names):
    """A mask of the sequences of every other video. The rest were used to choose the constants."""
    videos = [name.partition("_g")[0] for name in names]
    return np.isin(videos, sorted(set(videos))[1::2])


def segment(title, prepare, options, published, error_target, count_target=None):
    print(f"Hopkins155, {title}")
    errors, counted = {}, []
    for name, (X, y) in hopkins().items():
        k = len(np.unique(y))
        labels = dasksub.lrr(prepare(X), n_clusters=k, **options).labels_
        errors[name] = 100 * (1 - dasksub.clustering_accuracy(y, labels))
        counted.append(dasksub.lrr(prepare(X), **options).n_clusters_ == k)
    every, usual = np.array([*errors.values()]), [e for n, e in errors.items() if n != "dancing"]
    mean, right = every.mean(), 100 * np.mean(counted)
    report("mean error of 156", f"{mean:.2f}%", published, error_target(mean))
    report("deviation, maximum", f"{every.std():.2f}, {every.max():.2f} (paper: 4.85, 33.33)")
    report("mean error of 155", f"{np.mean(usual):.2f}% (paper: 1.59%)")
    report("right k", f"{right:.1f}% (paper: 78%)", count_target, right >= (count_target or 0))
    for half in (~held_out(errors), held_out(errors)) if "subspace_dim" in options else ():
        measured = (
            f"mean error {every[half].mean():.2f}%, right k {np.mean(counted, where=half):.1%}"
        )
        report(f"{half.sum()} sequences of alternate videos", measured)


def protocol():
    options = {"solver": "alm", "lam": 4, "affinity_power": 4}
    segment(
        "the paper's protocol", with_ones, options, "1.71 ± 0.1", lambda e: abs(e - 1.71) <= 0.1
    )


def flats():
    options = {"affine": True, "subspace_dim": 3}
    segment("affine=True, subspace_dim=3", np.asarray, options, 0.85, lambda e: e <= 0.85, 80)


def faces():
    print("Yale-Caltech (a rebuild of the paper's set; paper: accuracy 86.13%, AUC 0.9927)")
    data = real_data("yale_caltech_rebuilt")
    X, y = data["X"] / 255, data["y"]
    paper = {"solver": "alm", "lam": 0.18, "affinity_power": 4}
    for title, options in ("the paper's protocol", paper), ("defaults", {}):
        model = dasksub.lrr(X, n_clusters=38, **options)
        accuracy = dasksub.clustering_accuracy(y, model.labels_)
        report(
            title, f"accuracy {accuracy:.2%}, AUC {roc_auc_score(y < 0, model.outlier_scores_):.4f}"
        )


def speed():
    print("Hopkins155, lam 4, all 156 sequences")
    sequences = [(with_ones(X), len(np.unique(y))) for X, y in hopkins().values()]

    def ours(clustered):
        options = {"lam": 4, "affinity_power": 4}
        return [dasksub.lrr(X, n_clusters=k if clustered else 1, **options) for X, k in sequences]

    ours(True)
    solving, models = timed(lambda: ours(False), 3)
    whole, _ = timed(lambda: ours(True), 3)
    theirs, objectives = timed(lambda: [baselines().lrr_alm(X, 4)[2] for X, _ in sequences])
    ratios = np.array([model.objective_ for model in models]) / objectives
    report("seconds", f"{solving:.2f}, or {whole:.2f} with the cut, against {theirs:.1f}")
    report("times faster", f"{theirs / solving:.1f}", 20, theirs / solving >= 20)
    report("times faster with the cut", f"{theirs / whole:.1f}")
    report("objective over ALM's", f"median {np.median(ratios):.4f}, worst {ratios.max():.4f}")


if __name__ == "__main__":
    describe_machine()
    warnings.filterwarnings("ignore", "the paper's ALM met its own stopping rule")
    for part in protocol, flats, faces, speed:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
