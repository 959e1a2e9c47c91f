"""Signals per second of `dasksub.srmp`, against SPAMS and against a batched NumPy version.

SPAMS is GPL and no dependency of dasksub: `pip install spams-bin` to include it.
"""

import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import describe_machine, gemm_rate, report, timed
from sklearn.linear_model import orthogonal_mp
from srmp_signals import exact_share, sparse_signals

import dasksub
from dasksub.engine.blas import blas_threads

CORES = os.cpu_count()


def numpy_srmp(dictionaries, signals, n_nonzero, rounds=2):
    """Welsch pursuit on unit atoms, with every operation batched over the signals."""

    def welsch(residual):
        scale = 2.985 * 1.4826 * np.median(np.abs(residual), axis=1, keepdims=True)
        return np.exp(-((residual / np.maximum(scale, 1e-6)) ** 2))

    residuals, weights = list(signals), [welsch(view) for view in signals]
    support = np.empty((len(signals[0]), 0), int)
    for _ in range(n_nonzero):
        pairs = zip(dictionaries, weights, residuals, strict=True)
        scores = sum(((w * e) @ atoms.T) ** 2 for atoms, w, e in pairs)
        np.put_along_axis(scores, support, 0, axis=1)
        support = np.column_stack([support, scores.argmax(axis=1)])
        for v, (atoms, view) in enumerate(zip(dictionaries, signals, strict=True)):
            chosen = atoms[support]
            for _ in range(rounds):
                weighted = chosen * weights[v][:, None]
                coef = np.linalg.solve(weighted @ chosen.mT, weighted @ view[:, :, None])
                residuals[v] = view - (coef.mT @ chosen)[:, 0]
                weights[v] = welsch(residuals[v])
    return support


def numpy_on_all_cores(dictionaries, signals, n_nonzero, batch=250):
    def run(start):
        return numpy_srmp(dictionaries, [x[start : start + batch] for x in signals], n_nonzero)

    with blas_threads(1), ThreadPoolExecutor(CORES) as pool:
        return np.vstack(list(pool.map(run, range(0, len(signals[0]), batch))))


def ours(dictionaries, signals, repeats=3, **options):
    def run():
        return dasksub.srmp(dictionaries, signals, **options).support.values

    dasksub.srmp(dictionaries, [view[:300] for view in signals], **options)
    seconds, support = timed(run, repeats)
    return len(support) / seconds, support


def squared_loss():
    print("One view, squared loss, 1,024 atoms x 128, 10 in use, float32")
    (atoms,), (signals,), _ = sparse_signals(100_000, 1024, [128], 10, noise=0.05)
    rate, support = ours([atoms], [signals], n_nonzero=10, loss="squared")
    report("dasksub", f"{rate:,.0f} signals/s")
    plain = orthogonal_mp(atoms.T.astype(float), signals[:2000].T.astype(float), n_nonzero_coefs=10)
    same = exact_share(support[:2000], plain.T.nonzero()[1].reshape(-1, 10))
    report("supports equal to plain OMP's in float64", f"{same:.2%}", "99.9%", same >= 0.999)
    if importlib.util.find_spec("spams") is None:
        return report("SPAMS", "skipped: not installed")
    import spams

    with blas_threads(1):  # it has threads of its own
        runs = [
            timed(lambda: spams.omp(signals.T, atoms.T, L=10, numThreads=CORES)) for _ in range(5)
        ]
    # Now and then it gives up on many signals, short of ten atoms, and so ends far sooner.
    whole = [seconds for seconds, codes in runs if codes.nnz == 10 * len(signals)]
    if not whole:
        return report("SPAMS", "no figure: it left signals uncoded in every run")
    theirs = len(signals) / np.median(whole)
    report("SPAMS omp", f"{theirs:,.0f} signals/s, in the {len(whole)} whole runs of 5")
    report("speed-up", f"{rate / theirs:.1f}", 2, rate >= 2 * theirs)


def robust_loss():
    print("Three views of 100-140 features, Welsch, 256 atoms, 8 in use, 30% gross errors")
    dictionaries, signals, truth = sparse_signals(10_000, 256, [100, 120, 140], 8, gross=0.3)
    rate, support = ours(dictionaries, signals, n_nonzero=8)
    report("dasksub", f"{rate:,.0f} signals/s, {exact_share(support, truth):.1%} exact")
    some = [view[:4000] for view in signals]
    for name, run in ("one batch", numpy_srmp), ("batches on all cores", numpy_on_all_cores):
        seconds, support = timed(lambda run=run: run(dictionaries, some, 8), 3)
        theirs, exact = len(support) / seconds, exact_share(support, truth[:4000])
        report(f"NumPy, {name}", f"{theirs:,.0f} signals/s, {exact:.1%} exact")
        report("speed-up", f"{rate / theirs:.1f}", 10, rate >= 10 * theirs)


def large_dictionary():
    print("One view, Welsch, 100,000 atoms x 128, 5 in use")
    dictionaries, signals, truth = sparse_signals(3000, 100_000, [128], 5)
    rate, support = ours(dictionaries, signals, repeats=1, n_nonzero=5)
    share = rate * 2 * dictionaries[0].size * (support >= 0).sum(axis=1).mean() / gemm_rate()
    report("dasksub", f"{rate:,.0f} signals/s, {exact_share(support, truth):.1%} exact")
    report("share of the GEMM rate", f"{share:.0%}")


if __name__ == "__main__":
    describe_machine()
    squared_loss()
    robust_loss()
    large_dictionary()
