import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import orthogonal_mp

from dasksub import InputError, srmp
from dasksub.pursuit import loops
from tests.pursuit.signals import rebuilt, sparse_signals
from tests.stores import write

LOSSES = {
    "squared": lambda u: u**2 / 2,
    "welsch": lambda u: 1 - np.exp(-((u / 2.985) ** 2)),
    "huber": lambda u: np.where(abs(u) < 1.345, u**2 / 2, 1.345 * (abs(u) - 1.345 / 2)),
    "cauchy": lambda u: np.log1p((u / 2.385) ** 2),
}
# Few signals are coded from their residuals, and many from the atoms' Gram matrices.
BOTH_ROUTES = pytest.mark.parametrize("n", [5, 300])


def dense(codes, n_atoms):
    full = np.zeros((codes.sizes["sample"], codes.sizes["view"], n_atoms + 1))
    np.put_along_axis(full, codes.support.values[:, None], codes.coef.values, axis=2)
    return full[:, :, :-1]


@BOTH_ROUTES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_view_with_squared_loss_is_scikit_learns_omp(n, dtype):
    (atoms,), (signals,), *_ = sparse_signals(n, widths=[40], noise=1)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    codes = srmp(atoms.astype(dtype), signals.astype(dtype), n_nonzero=7, loss="squared")
    assert codes.coef.dtype == dtype
    expected = orthogonal_mp(atoms.T, signals.T, n_nonzero_coefs=7).T
    np.testing.assert_allclose(dense(codes, 80)[:, 0], expected, atol=1e3 * np.finfo(dtype).eps)


@BOTH_ROUTES
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_unbalanced_squared_loss_is_simultaneous_omp(n, ridge):
    atoms, signals, *_ = sparse_signals(n, noise=2)
    atoms = [view / np.linalg.norm(view, axis=1, keepdims=True) for view in atoms]
    signals[1] *= 3
    codes = srmp(atoms, signals, n_nonzero=6, loss="squared", ridge=ridge, balance_views=False)
    for row in range(5):
        support, residuals = [], [view[row] for view in signals]
        for count in range(1, 7):
            scores = sum((D @ e) ** 2 for D, e in zip(atoms, residuals, strict=True))
            scores[support] = 0
            support.append(scores.argmax())
            pairs = [(D[support], view[row]) for D, view in zip(atoms, signals, strict=True)]
            coef = [np.linalg.solve(A @ A.T + ridge * np.eye(count), A @ s) for A, s in pairs]
            residuals = [s - x @ A for (A, s), x in zip(pairs, coef, strict=True)]
        assert codes.support[row].values.tolist() == support
        np.testing.assert_allclose(codes.coef[row], coef)


@BOTH_ROUTES
@pytest.mark.parametrize("loss", LOSSES)
def test_exact_recovery_without_noise_stops_at_the_perfect_fit(n, loss):
    atoms, signals, support, coef = sparse_signals(n, widths=(90, 100, 110))
    codes = srmp(atoms, signals, n_nonzero=7, loss=loss)
    assert (codes.support[:, 4:] == -1).all()
    assert (codes.coef[:, :, 4:] == 0).all()
    found = np.take_along_axis(dense(codes, 80), support[:, None], axis=2)
    np.testing.assert_allclose(found, coef, atol=1e-9)
    assert codes.residual.max() < 1e-6


@pytest.mark.parametrize("loss", ["welsch", "cauchy"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gross_errors_are_ignored_and_the_weights_show_them(loss, dtype):
    atoms, signals, support, coef = sparse_signals(widths=(100, 120, 140), gross=0.25)
    single = [[view.astype(dtype) for view in views] for views in (atoms, signals)]
    codes = srmp(*single, n_nonzero=4, loss=loss, weights=True)
    np.testing.assert_array_equal(np.sort(codes.support), support)
    found = np.take_along_axis(dense(codes, 80), support[:, None], axis=2)
    np.testing.assert_allclose(found, coef, atol=1e-4)
    for at, clean in enumerate(rebuilt(codes, atoms)):
        np.testing.assert_array_equal(codes[f"weights{at}"] < 0.5, abs(signals[at] - clean) > 1)
    plain = srmp(atoms, signals, n_nonzero=4, loss="squared")
    assert (np.sort(plain.support) == support).all(axis=1).mean() < 0.5


@pytest.mark.parametrize("loss", LOSSES)
def test_the_objective_falls_at_a_fixed_scale(loss):
    atoms, signals, *_ = sparse_signals(gross=0.2, noise=0.5)

    def objective(**options):
        codes = srmp(atoms, signals, loss=loss, scale=[2, 3], **options)
        parts = zip(signals, rebuilt(codes, atoms), (2, 3), strict=True)
        return sum(LOSSES[loss]((s - fit) / scale).sum(axis=1) for s, fit, scale in parts)

    by_atom = [objective(n_nonzero=count, max_iter=1) for count in range(1, 9)]
    assert (np.diff(by_atom, axis=0) < 0).all()
    by_round = [objective(n_nonzero=1, max_iter=count) for count in range(1, 7)]
    assert (np.diff(by_round, axis=0) < 1e-9).all()
    assert loss == "squared" or (by_round[-1] < by_round[0]).all()


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_are_the_half_quadratic_ones(loss):
    residual, weights, step = np.linspace(0.01, 60, 500), np.empty(500), 1e-6
    loops.reweigh(residual, loops.LOSSES.index(loss), 2.0, weights)
    slope = LOSSES[loss](residual / 2 + step) - LOSSES[loss](residual / 2 - step)
    expected = slope / residual
    np.testing.assert_allclose(weights / weights[0], expected / expected[0], atol=1e-6)


@given(st.lists(st.sampled_from([0, 1, -1, 2.5, 1e-30, 1e30]) | st.floats(-9, 9), min_size=1))
def test_the_scale_is_the_median_of_what_is_not_zero(values):
    values = np.array(values, float)
    sizes = np.sort(abs(values[values != 0]))
    expected = sizes[len(sizes) // 2] if len(sizes) else 0
    assert loops.typical_size(values, values, 0, np.empty(len(values))) == expected


@BOTH_ROUTES
@pytest.mark.parametrize("loss", ["squared", "welsch"])
def test_tol_stops_at_the_first_small_enough_residual(n, loss):
    atoms, signals, *_ = sparse_signals(n, widths=(90, 100), noise=0.05)
    codes = srmp(atoms, signals, tol=0.05, loss=loss)
    assert ((codes.support >= 0).sum("atom") == 4).all()
    assert 0 < codes.residual.min() <= codes.residual.max() <= 0.05


@given(st.integers(-150, 150), st.integers(-150, 150), st.sampled_from(list(LOSSES)))
def test_units_do_not_matter(of_atoms, of_signals, loss):
    atoms, signals, *_ = sparse_signals(8, gross=0.1, noise=0.5)
    before = srmp(atoms, signals, n_nonzero=5, loss=loss)
    atoms[0], signals[0] = atoms[0] * 10.0**of_atoms, signals[0] * 10.0**of_signals
    after = srmp(atoms, signals, n_nonzero=5, loss=loss)
    np.testing.assert_array_equal(after.support, before.support)
    np.testing.assert_allclose(
        after.coef[:, 0] / 10.0 ** (of_signals - of_atoms), before.coef[:, 0]
    )


def test_the_largest_float_is_just_another_gross_error():
    atoms, signals, support, _ = sparse_signals(widths=[100])
    signals = (signals[0] / 1000).astype(np.float32)
    signals[:, :5] = np.finfo(np.float32).max / np.arange(1, 6)  # one value alone is a fill value
    codes = srmp(atoms[0].astype(np.float32), signals, n_nonzero=4)
    np.testing.assert_array_equal(np.sort(codes.support), support)


@BOTH_ROUTES
@pytest.mark.parametrize("loss", LOSSES)
def test_duplicate_and_zero_atoms_zero_signals_and_narrow_views_are_ordinary(n, loss):
    atoms, signals, *_ = sparse_signals(n, widths=(150, 160, 3))
    atoms = [np.vstack([0 * view[:3], view, view]) for view in atoms]
    for view in signals:
        view[0] = 0
    signals[0][1] = 0
    codes = srmp(atoms, signals, n_nonzero=10, loss=loss)
    assert (codes.support[0] == -1).all()
    assert not np.isin(codes.support, [0, 1, 2]).any()
    for used in codes.support.values:
        assert len(set((used[used >= 0] - 3) % 80)) == (used >= 0).sum()
    for fit, view in zip(rebuilt(codes, atoms), signals, strict=True):
        np.testing.assert_allclose(fit, view, atol=1e-6)


def test_sparse_views_keep_their_information():
    rng = np.random.default_rng(0)
    atoms = scipy.sparse.random_array((60, 900), density=0.04, rng=rng).toarray()
    signals = scipy.sparse.csr_array(atoms[:20] + 2 * atoms[20:40] + atoms[40:])
    codes = srmp(scipy.sparse.csr_array(atoms), signals, n_nonzero=3)
    np.testing.assert_array_equal(np.sort(codes.support), np.arange(60).reshape(3, 20).T)


def test_a_hundred_thousand_atoms():
    atoms = np.random.default_rng(0).standard_normal((100_000, 64), np.float32)
    support = np.array([[5, 99_999], [1023, 1024], [70_000, 31]])
    codes = srmp(atoms, 3 * atoms[support[:, 0]] + atoms[support[:, 1]], n_nonzero=2)
    np.testing.assert_array_equal(codes.support, support)


def test_stores_blocks_and_workers_do_not_change_the_codes(tmp_path, anywhere, request):
    atoms, signals, *_ = sparse_signals(300, gross=0.2, noise=0.1)
    signals[0] = signals[0].reshape(-1, 6, 10)
    expected = srmp(atoms, signals, n_nonzero=4, weights=True)
    assert expected.weights0.dims == ("sample", "height0", "width0")
    request.getfixturevalue("small_blocks")
    stores = [
        write(tmp_path / f"s{at}", v, chunks=(7 + at, *v.shape[1:])) for at, v in enumerate(signals)
    ]
    dictionaries = [write(tmp_path / "d0", atoms[0]), atoms[1]]
    out = tmp_path / "codes"
    codes = srmp(dictionaries, stores, n_nonzero=4, weights=True, client=anywhere, out=out)
    xr.testing.assert_allclose(codes.compute(scheduler="sync"), expected)
    xr.testing.assert_allclose(xr.open_zarr(out, chunks=None), expected)


def test_bad_input_is_named(tmp_path):
    atoms, signals, *_ = sparse_signals()
    holed = [np.where(np.arange(len(v))[:, None] == 3, np.nan, v) for v in (atoms[1], signals[1])]
    for arguments, options, message in [
        ((atoms, [signals[0], signals[1][:9]]), {}, "samples: view 0 has 40, view 1 has 9"),
        (([atoms[0], atoms[1][:9]], signals), {}, "atoms: view 0 has 80, view 1 has 9"),
        ((atoms, signals[::-1]), {}, "view 0 of the signal array has 70 features"),
        ((atoms, signals[0]), {}, r"1 view\(s\), but the dictionary has 2"),
        ((atoms, [signals[0], holed[1]]), {}, "^view 1 has NaN in row 3"),
        (([atoms[0], holed[0]], signals), {}, "dictionary, view 1 has NaN in row 3"),
        ((atoms, signals), {"n_nonzero": 81}, "n_nonzero=81 is more than the 80 atom"),
        ((atoms, signals), {"n_nonzero": None}, "give n_nonzero or tol"),
        ((atoms, signals), {"loss": "l1"}, "loss must be"),
        ((atoms, signals), {"scale": [1, 2, 3]}, "scale has 3"),
        ((atoms, signals), {"ridge": -1}, "ridge must be"),
    ]:
        with pytest.raises(InputError, match=message):
            srmp(*arguments, out=tmp_path / "out", **{"n_nonzero": 2, **options})
        assert not list(tmp_path.iterdir())
