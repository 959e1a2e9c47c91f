"""The whole warm `dasksub.lrr` call against the paper's ALM, which only solves."""

from harness import baselines, describe_machine, real_data, report, timed

import dasksub


def compare(title, X, lam, k, target, alm_target=None):
    print(title)
    dasksub.lrr(X, lam=lam, n_clusters=k)
    ours, model = timed(lambda: dasksub.lrr(X, lam=lam, n_clusters=k), repeats=7)
    estimating, _ = timed(lambda: dasksub.lrr(X, lam=lam), repeats=7)
    theirs, (_, _, objective) = timed(lambda: baselines().lrr_alm(X, lam))
    excess = model.objective_ / objective - 1
    report("seconds", f"{ours:.3f} in {model.n_passes_} passes, against {theirs:.1f}")
    report("times faster, k given", f"{theirs / ours:.0f}", target, theirs / ours >= target)
    report(
        "times faster, k estimated",
        f"{theirs / estimating:.0f}",
        target,
        theirs / estimating >= target,
    )
    report("objective above ALM's", f"{excess:.1e}", "1e-3", excess <= 1e-3)
    ours, model = timed(lambda: dasksub.lrr(X, lam=lam, n_clusters=k, solver="alm"))
    report('solver="alm", times faster', f"{theirs / ours:.1f}", alm_target, theirs / ours >= 3)
    report('solver="alm", objective above', f"{model.objective_ / objective - 1:.1e}")


if __name__ == "__main__":
    describe_machine()
    X, _ = baselines().union_of_subspaces(20_000, 128, 10, 5)
    compare("20,000 x 128, lam 0.01", X, 0.01, 10, 100, 3)
    faces = real_data("yale_caltech_rebuilt")["X"]
    compare("Yale-Caltech, lam 0.18", faces.reshape(len(faces), -1) / 255, 0.18, 38, 25)
