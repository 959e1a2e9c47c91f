"""RBF DSL with its default settings against scikit-learn's SVC(C=10): accuracy and time."""

import numpy as np
from harness import describe_machine, gemm_rate, real_data, report, timed
from sklearn.svm import SVC

import dasksub


def main():
    peak = gemm_rate(np.float64)
    dasksub.DSL(1.0, kernel="rbf", gamma=1.0).fit(np.eye(2), [0, 1]).predict(np.eye(2))
    for name in "uci_letter", "uci_optdigits", "uci_pendigits":
        data = real_data(name)
        X, y, split = data["X"], data["y"], int(data.get("n_train", 16_000))
        print(name)
        accuracy = {}
        for model in SVC(C=10), dasksub.DSL(kernel="rbf"):
            fitting, _ = timed(lambda m=model, rows=X[:split], truth=y[:split]: m.fit(rows, truth))
            scoring, labels = timed(lambda m=model, rows=X[split:]: m.predict(rows))
            accuracy[type(model)] = np.mean(labels == y[split:])
            measured = f"{accuracy[type(model)]:.2%}, fit {fitting:.2f} s, predict {scoring:.2f} s"
            if isinstance(model, SVC):
                report("SVC", measured)
                continue
            weights = sum(
                part.weights.size
                for piece in model._scorer().pieces
                for part in (piece, *piece.triangle)
            )
            measured += f" at {2 * weights * len(labels) / scoring / peak:.0%} of float64 GEMM"
            target = None if name == "uci_pendigits" else "as accurate"
            report("DSL", measured, target, accuracy[type(model)] >= accuracy[SVC])
            model.set_params(mu=model.mu_, gamma=model.gamma_)
            again, _ = timed(lambda m=model, rows=X[:split], truth=y[:split]: m.fit(rows, truth))
            report("DSL, given its settings", f"fit {again:.2f} s")


if __name__ == "__main__":
    describe_machine()
    main()
