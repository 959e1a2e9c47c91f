"""How far "auto" falls short of the best fixed setting, which is picked on the test samples."""

import numpy as np
from harness import real_data, report
from sklearn.base import clone

import dasksub

SETS = "orl yaleb_32x32 salinas_a uci_optdigits uci_pendigits uci_letter uci_wdbc uci_sonar"
# One test sample of sonar is a point, so it is also averaged over random halves.
AVERAGED, HALVINGS = "uci_sonar", 30


def accuracies(model, grid, X, y):
    """With "auto", and then with each fixed setting."""
    return [
        clone(model).set_params(**given).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
        for given in [{}, *grid]
    ]


def compare(title, auto, *fixed):
    measured = f"{auto:.1%}, best fixed {max(fixed):.1%}"
    report(title, measured, "a point", auto >= max(fixed) - 0.01)


def main():
    for name in SETS.split():
        data = real_data(name)
        labelled = data["y"] >= 0
        X, y = data["X"][labelled].astype(np.float32), data["y"][labelled]
        if name == "orl":
            X = X.reshape(400, 56, 2, 46, 2).mean(axis=(2, 4))
        variance = float(X.var(axis=0).sum())
        print(f"{name}: {len(y[::2]):,} even rows to fit, and the odd rows to test")
        for model, grid in [
            (dasksub.CRC(), [{"lam": 10.0**power} for power in range(-6, 3)]),
            (
                dasksub.AbsCRC(),
                [{"lam": lam, "b": b} for lam in (1e-5, 0.01, 0.1, 1) for b in (0, 0.3, 1.3)],
            ),
            (dasksub.DSL(), [{"mu": variance * 10.0**power} for power in range(-4, 3)]),
        ]:
            compare(type(model).__name__, *accuracies(model, grid, X, y))
            if name == AVERAGED:
                orders = (np.random.default_rng(at).permutation(len(y)) for at in range(HALVINGS))
                runs = [accuracies(model, grid, X[order], y[order]) for order in orders]
                compare(f"the same, over {HALVINGS} random halves", *np.mean(runs, axis=0))


if __name__ == "__main__":
    main()
