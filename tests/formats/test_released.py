"""Models that a release stored open in every later one, and give the same answers."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import dasksub
from dasksub.cli import main
from dasksub.data.inputs import open_source
from dasksub.data.labels import open_labels
from dasksub.data.outputs import FORMAT_VERSION
from tests.formats.answers import answers_of
from tests.formats.record import GROWING, IMAGES, score_growing, unfitted_models

VERSIONS = range(1, FORMAT_VERSION + 1)


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder)
    return folder


def test_stored_models_give_their_recorded_scores(tmp_path):
    unpacked("format_1", tmp_path)
    recorded = json.loads((tmp_path / "recorded.json").read_text())
    assert len(recorded["answers"]) >= 10
    for name, answer in recorded["answers"].items():
        found = dasksub.score(dasksub.load(tmp_path / name), np.float32(recorded["queries"]))
        assert found["label"].values.tolist() == answer["label"], name
        np.testing.assert_allclose(found["score"], answer["score"], 1e-2, 1e-4, err_msg=name)


@pytest.fixture(scope="module", params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def release(version, tmp_path_factory):
    folder = unpacked(f"answers_{version}", tmp_path_factory.mktemp("release"))
    return folder, dict(np.load(folder / "recorded.npz"))


def under(recorded, prefix):
    found = {key.removeprefix(prefix): v for key, v in recorded.items() if key.startswith(prefix)}
    assert found
    return found


def assert_same(found, expected, name):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, 1e-3, 1e-4, err_msg=name)
    else:
        assert np.asarray(found).tolist() == expected.tolist(), name


@pytest.mark.parametrize("name", unfitted_models(IMAGES, FORMAT_VERSION))
def test_a_released_model_gives_every_answer_that_it_gave(release, version, name, tmp_path):
    if name not in unfitted_models(IMAGES, version):
        pytest.skip("a later format added it")
    folder, recorded = release
    dasksub.save(dasksub.load(folder / "models" / name), tmp_path / "saved again")
    for path in folder / "models" / name, tmp_path / "saved again":
        found = answers_of(
            dasksub.load(path), name, recorded["queries"], recorded["labels"], version
        )
        for key, expected in under(recorded, f"models/{name}/").items():
            assert_same(found[key], expected, key)


@pytest.mark.parametrize("name", ["crc", "abscrc", "dsl", "rbf_dsl", "srmp_classifier"])
def test_a_model_of_format_1_says_what_it_lacks_and_can_forget(name, tmp_path):
    model = dasksub.load(unpacked("answers_1", tmp_path) / "models" / name)
    for method in model.predict_proba, model.explain:
        with pytest.raises(dasksub.InputError, match="fit it again"):
            method(IMAGES)
    assert set(model.forget("ash").predict(IMAGES)) == {"elm", "oak"}


@pytest.mark.parametrize(
    "name", ["lrr", "srmp_clusters", "scores", "codes", "features", "made", "converted"]
)
def test_a_released_output_opens_whole(release, name):
    folder, recorded = release
    assert CliRunner().invoke(main, ["info", str(folder / "outputs" / name)]).exit_code == 0
    for key, expected in under(recorded, f"outputs/{name}/").items():
        source = open_source(folder / "outputs" / name / key, sample_axis=0)
        assert_same(source.read(0, source.n_rows).reshape(source.shape), expected, key)


def test_released_outputs_serve_as_inputs_and_can_be_overwritten(release, tmp_path):
    outputs = shutil.copytree(release[0] / "outputs", tmp_path / "outputs")
    model = dasksub.DSL().fit(outputs / "converted")
    assert model.feature_names_in_.tolist() == ["length", "width"]
    scores = dasksub.score(model, outputs / "converted", out=outputs / "scores", overwrite=True)
    assert scores["id"].values.tolist() == [f"s{at}" for at in range(90)]
    assert dasksub.CRC().fit(outputs / "made").classes_.tolist() == [0, 1]


def test_a_released_sparse_data_set_opens_and_can_be_overwritten(release, version, tmp_path):
    if version == 1:
        pytest.skip("a later format added it")
    store, expected = shutil.copytree(release[0] / "sparse", tmp_path / "sparse"), release[1]
    source = open_source(store)
    assert_same(source.read(0, source.n_rows).toarray(), expected["sparse/X"], "X")
    labels = open_labels(None, source, store)
    assert_same(np.append(labels.classes, "")[labels.codes], expected["sparse/y"], "y")
    dasksub.convert(IMAGES, store, overwrite=True, quiet=True)


@pytest.mark.parametrize("name", GROWING)
def test_a_released_result_can_be_appended_to(release, version, name, tmp_path):
    if version == 1:
        pytest.skip("a later format added it")
    folder, recorded = release
    out = shutil.copytree(folder / "growing", tmp_path / "growing") / name
    result = score_growing(folder / "models", recorded["queries"], out)
    assert result.attrs["appended"] == len(recorded["queries"]) - 10
    for key in "label", "score", "typicality", "probability":
        assert_same(result[key].values, recorded[f"models/dsl/score.{key}"], key)
