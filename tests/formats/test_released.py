"""Models that a release stored open in every later one, and give the same answers."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dasksub
from dasksub.data.outputs import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_models_give_their_recorded_answers(version, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format_{version}.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # since Python 3.11.4
        archive.extractall(tmp_path)
    recorded = json.loads((tmp_path / "recorded.json").read_text())
    assert len(recorded["answers"]) >= 10
    for name, answer in recorded["answers"].items():
        found = dasksub.score(dasksub.load(tmp_path / name), np.float32(recorded["queries"]))
        assert found["label"].values.tolist() == answer["label"], name
        np.testing.assert_allclose(found["score"], answer["score"], 1e-2, 1e-4, err_msg=name)
