import numpy as np
import pytest
from click.testing import CliRunner
from scipy.spatial import KDTree

import dasksub
from dasksub import LRR, SRMPClustering, plot
from dasksub.cli import main
from dasksub.data.zarr_source import ZarrSource
from dasksub.plot import members, scatter
from tests.formats.answers import queries_for
from tests.formats.record import IMAGES
from tests.formats.test_released import unpacked
from tests.stores import write

X, Y = dasksub.make_subspaces(400, 36, n_clusters=3, subspace_dim=3)
CLEAN = X[Y >= 0]


def points(figure):
    """The places of the samples that are in clusters, and a number for each one's colour."""
    dots = figure.axes[0].collections[0]
    return dots.get_offsets().data, np.unique(dots.get_facecolors(), axis=0, return_inverse=True)[1]


def purity(figure):
    places, colours = points(figure)
    return np.mean(colours[KDTree(places).query(places, 6)[1][:, 1:]] == colours[:, None])


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (LRR(3), CLEAN),
        (LRR(3, affinity="angle"), CLEAN),
        (LRR(3, affine=True), CLEAN + 5),
        (LRR(3, subspace_dim=3), CLEAN[::2]),
        (SRMPClustering(3), CLEAN),
        (SRMPClustering(3), [CLEAN[:, :20], 1000 * CLEAN[:, 20:]]),
    ],
    ids=["subspaces", "votes", "affine", "flats", "srmp", "views"],
)
def test_subspaces_through_one_point_lie_apart_and_are_named(model, data):
    figure = plot.clusters(model.fit(data), data)
    assert purity(figure) > 0.97
    facts = enumerate(zip(model.cluster_sizes_, model.stability_, strict=True))
    assert legend(figure)[:3] == [f"{c}: {size} ({stable:.2f})" for c, (size, stable) in facts]
    assert sorted(text.get_text() for text in figure.axes[0].texts) == ["0", "1", "2"]


def test_outliers_are_crosses_zero_rows_are_left_out_and_the_picture_repeats():
    rows = np.vstack([X, np.zeros((5, 36))])
    model = LRR(3).fit(rows)
    figure = plot.clusters(model, rows)
    dots, crosses = (len(each.get_offsets()) for each in figure.axes[0].collections)
    assert (dots + crosses, crosses, legend(figure)[-1]) == (400, model.outliers_.sum(), "outliers")
    np.testing.assert_array_equal(points(plot.clusters(model, rows))[0], points(figure)[0])


def test_noise_is_one_mixed_cloud():
    noise = np.random.default_rng(0).standard_normal((200, 24))
    figure = plot.clusters(LRR(4).fit(noise), noise)
    cells = np.histogram2d(*points(figure)[0].T, bins=10)[0]
    assert np.count_nonzero(cells) > 50
    assert purity(figure) < 0.8


@pytest.mark.parametrize("n_rows", [1, 2, 3, 50])
def test_one_cluster_and_a_few_rows_can_be_drawn(n_rows):
    places, _ = points(plot.clusters(LRR(1).fit(CLEAN), CLEAN[:n_rows]))
    assert places.shape == (n_rows, 2)
    assert np.isfinite(places).all()


def test_a_small_cluster_shows_in_a_small_draw_of_few_chunks(tmp_path, monkeypatch):
    rows, labels = dasksub.make_subspaces(3000, 20, n_clusters=3, subspace_dim=2, outliers=0)
    rows = np.vstack([rows[:1300], rows[labels == 2][:30], rows[1300:2000]])
    store = write(tmp_path / "x", rows, chunks=(20, 20))
    model = LRR(3).fit(rows)
    assert model.cluster_sizes_.min() == 30
    assert np.bincount(points(plot.clusters(model, store, n_samples=90))[1]).min() >= 20
    assert np.bincount(points(plot.clusters(model, rows[1000:1400], n_samples=99))[1]).min() >= 20

    monkeypatch.setattr(members, "_POOL_BYTES", 1)
    monkeypatch.setattr("dasksub.plot.sampling._READ_BYTES", 1)
    monkeypatch.setattr("dasksub.plot.sampling._LEAST_CHUNKS", 1)
    reads, read = [], ZarrSource.read
    monkeypatch.setattr(ZarrSource, "read", lambda *a: reads.append(a[2] - a[1]) or read(*a))
    counts = np.bincount(points(plot.clusters(model, store, n_samples=60))[1])
    assert (len(counts), counts.min()) == (3, 5)
    assert 0 < sum(reads) < 150


def test_a_hundred_clusters_lie_apart_and_of_too_many_the_least_stable_are_named(monkeypatch):
    rows, _ = dasksub.make_subspaces(1000, 64, n_clusters=100, subspace_dim=1, outliers=0, noise=0)
    model = LRR(100).fit(rows + 1e-3 * np.random.default_rng(0).standard_normal(rows.shape))
    model.stability_ = np.linspace(1, 0, 100)
    monkeypatch.setattr(scatter, "_MAX_NAMED", 90)
    figure = plot.clusters(model, rows)
    assert purity(figure) > 0.9
    assert [name.split(":")[0] for name in legend(figure)[:90]] == list(map(str, range(10, 100)))
    figure.draw_without_rendering()
    box = figure.axes[0].get_legend().get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in box.corners())


@pytest.mark.parametrize(
    "name", ["lrr", "lrr_paper", "lrr_flats", "lrr_l1", "srmp_clustering", "views_clustering"]
)
def test_a_released_model_is_drawn_with_its_sizes(name, tmp_path):
    path = unpacked("answers_1", tmp_path) / "models" / name
    figure = plot.clusters(path, queries_for(name, IMAGES[::2]), n_samples=80)
    sizes = np.bincount(dasksub.load(path).labels_)
    assert legend(figure)[:3] == [f"{cluster}: {size}" for cluster, size in enumerate(sizes)]
    assert purity(figure) > 0.85


def test_the_command_takes_a_store_for_each_view(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SRMPClustering(3).fit([write("a", CLEAN[:, :20]), write("b", CLEAN[:, 20:])]).save("model")
    result = CliRunner().invoke(main, "plot clusters model --data a --data b --out c.svg")
    assert result.exit_code == 0
    assert "3 clusters, on 360 samples" in (tmp_path / "c.svg").read_text()
