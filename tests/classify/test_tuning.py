import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_wine

from dasksub import CRC, DSL, AbsCRC
from dasksub.classify.collaborative import Dictionary
from dasksub.classify.loops import MAGNITUDE, WEIGHT
from dasksub.classify.tuning import hulls
from dasksub.classify.tuning.collaborative import _Trials
from dasksub.classify.tuning.margins import climb, lead
from tests.classify.textbook import collaborative, gallery, hull_distances


def refitted(X, y, probes, terms):
    """`terms(X, y, query)` for each probe, on the gallery without it."""
    for probe in probes:
        others = (probe != X).any(axis=1)
        yield terms(X[others], y[others], probe[None])


def with_copies(X, y, n_copied):
    rows = np.r_[: len(X), :n_copied, : n_copied // 2]
    return X[rows], y[rows]


@pytest.mark.parametrize("n_copied", [0, 20])
@pytest.mark.parametrize("n_features", [8, 60])
def test_the_closed_form_is_crc_without_the_probe(n_features, n_copied):
    X, y = with_copies(*gallery([2, 3, 9, 20], n_features)[:2], n_copied)
    model = AbsCRC(0.05, 0.2).fit(X, y)
    trials = _Trials(Dictionary.of(model.gallery_, True), model._gallery(), model._scorer().rule)
    ((_, residuals, sums),) = trials.left_out(0.05)
    terms = refitted(X, y, trials.probes.values, lambda *data: collaborative(*data, 0.05)[:, 0])
    found = [residuals, np.sqrt(sums[WEIGHT]), sums[MAGNITUDE]]
    assert_allclose(np.transpose(found, (2, 0, 1)), list(terms), 1e-3)


@pytest.mark.parametrize(("kernel", "n_copied"), [("linear", 0), ("linear", 20), (np.inner, 0)])
def test_the_closed_form_is_dsl_without_the_probe(monkeypatch, kernel, n_copied):
    probes, classes, _ = gallery([2, 3, 9, 20], 8)
    X, y = with_copies(probes, classes, n_copied)
    seen = []
    monkeypatch.setattr(hulls, "_LINEAR_MUS", np.array([0.3]))
    monkeypatch.setattr(hulls, "_KERNEL_MUS", np.array([0.3]))
    monkeypatch.setattr(
        hulls, "merit", lambda margins, _: seen.append(margins[0, 0]) or np.ones((1, 1))
    )
    mu = DSL(kernel=kernel, class_weight=None).fit(X, y).mu_
    distances = np.array(list(refitted(X, y, probes, lambda *data: hull_distances(*data, mu)[0])))
    own = np.eye(4, dtype=bool)[classes]
    margins = lead(distances[own], np.where(own, np.inf, distances).min(axis=1))
    assert_allclose(np.sort(seen[0]), np.sort(margins), atol=1e-9)


def test_copies_do_not_change_a_kernels_width():
    X, y = load_wine(return_X_y=True)
    once, twice = (DSL(kernel="rbf").fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 2))
    assert twice.gamma_ == pytest.approx(once.gamma_)


def test_one_wild_value_does_not_set_the_scale_of_mu():
    X, y = load_wine(return_X_y=True)
    X[6, 2] = 1e6
    assert DSL().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.93


def test_climbing_finds_a_peak_beyond_its_starts_and_stays_within_its_bounds():
    assert climb(lambda at: -abs(at - 7), range(0, 4, 3), -2, 9) == 7
    assert climb(lambda at: -at, range(1), -2, 9) == -2


@pytest.mark.parametrize(
    ("name", "model", "option", "values"),
    [
        ("uci_optdigits", CRC(), "lam", [0.001, 0.1, 1, 10, 100]),
        ("uci_optdigits", AbsCRC(lam=1.0), "b", [0, 0.2, 0.5, 1.3, 5]),
        ("uci_optdigits", DSL(), "mu", [1, 100, 1000, 1e4, 1e5]),
        ("salinas_a", CRC(), "lam", [1e-6, 1e-4, 0.01, 1]),
        ("salinas_a", DSL(), "mu", [1e3, 1e5, 1e6, 1e8]),
        ("uci_pendigits", DSL(0.01, kernel="rbf"), "gamma", [3e-6, 3e-5, 3e-4]),
    ],
    ids=str,
)
def test_defaults_come_within_a_point_of_the_best_value(real_data, name, model, option, values):
    data = real_data(name)
    labelled = np.flatnonzero(data["y"] >= 0)[:4000]
    X, y = data["X"][labelled].astype(np.float32), data["y"][labelled]
    models = [clone(model).set_params(**{option: value}) for value in ["auto", *values]]
    auto, *fixed = (model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) for model in models)
    assert auto >= max(fixed) - 0.01
