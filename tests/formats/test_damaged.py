"""A damaged model opens as itself, or is refused in one line.

`DASKSUB_FUZZ_ROUNDS` makes the search longer.
"""

import json
import os
import random
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import pytest

import dasksub
from dasksub import InputError
from dasksub.data.identity import digest

ROUNDS = int(os.environ.get("DASKSUB_FUZZ_ROUNDS", 60))
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**12,
    0.5,
    "",
    "x",
    "<U999999",
    "<i8",
    [],
    [10**12],
    {},
    {"list": 1},
]


@pytest.fixture
def models(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    return sorted(path for path in tmp_path.iterdir() if path.is_dir())


def contents(model):
    if hasattr(model, "steps"):
        return [contents(step) for _, step in model.steps]
    fitted = {name: value for name, value in vars(model).items() if name.endswith("_")}
    return digest(model.get_params(), fitted)


def load_or_none(path):
    try:
        return dasksub.load(path)
    except InputError as error:
        message = str(error)
    assert "\n" not in message
    assert path.name in message
    return None


def with_other_bytes(content, rng):
    at = rng.randrange(len(content))
    middle = rng.choice([b"", bytes([content[at] ^ 1 << rng.randrange(8)]), b"99999999999"])
    return rng.choice([content[:at], *[content[:at] + middle + content[at + 1 :]] * 4])


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def change_a_value(tree, rng):
    holder, key = rng.choice(list(places(tree)))
    if rng.random() < 0.25:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES)


def with_other_metadata(content, rng):
    metadata = json.loads(content)
    change_a_value(metadata, rng)
    return json.dumps(metadata).encode()


def signed(metadata):
    text = json.dumps(metadata["attributes"]["model"], sort_keys=True)
    metadata["attributes"]["checksum"] = zlib.crc32(text.encode())
    return json.dumps(metadata)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("damage", [with_other_bytes, with_other_metadata, None])
def test_a_damaged_or_missing_file_never_gives_another_model(models, damage):
    expected = {path: contents(dasksub.load(path)) for path in models}
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        path = rng.choice(models)
        pattern = "zarr.json" if damage is with_other_metadata else "*"
        file = rng.choice(sorted(filter(Path.is_file, path.rglob(pattern))))
        whole = file.read_bytes()
        file.write_bytes(damage(whole, rng)) if damage else file.unlink()
        model = load_or_none(path)
        assert model is None or contents(model) == expected[path], (seed, file)
        file.write_bytes(whole)


def test_a_description_with_a_right_checksum_gives_an_estimator_or_one_line(models):
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        file = rng.choice(models) / "zarr.json"
        whole = file.read_text()
        metadata = json.loads(whole)
        change_a_value(metadata["attributes"]["model"], rng)
        file.write_text(signed(metadata))
        model = load_or_none(file.parent)
        assert model is None or hasattr(model, "predict"), seed
        file.write_text(whole)


LOAD_UNDER_CAPS = """
import resource, sys, dasksub
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for path in sys.argv[1:]:
    try:
        dasksub.load(path)
    except dasksub.InputError as error:
        print(error)
"""


def test_a_huge_declared_shape_is_refused_before_room_is_made(tmp_path):
    X, _ = dasksub.make_subspaces(60, 12, n_clusters=3, subspace_dim=2, outliers=0)
    model, paths = dasksub.lrr(X, lam=0.5, n_clusters=3), []
    for described, one_chunk in (False, False), (True, False), (True, True):
        paths.append(tmp_path / str(len(paths)))
        model.save(paths[-1])
        group, array = (paths[-1] / name for name in ("zarr.json", "model.labels_/zarr.json"))
        metadata = json.loads(array.read_text()) | {"shape": [10**11]}
        if one_chunk:
            metadata["chunk_grid"]["configuration"]["chunk_shape"] = [10**11]
        array.write_text(json.dumps(metadata))
        if described:
            metadata = json.loads(group.read_text())
            metadata["attributes"]["model"]["fitted"]["labels_"]["shape"] = [10**11]
            group.write_text(signed(metadata))
    command = [sys.executable, "-c", LOAD_UNDER_CAPS, *paths]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output(command, env=env, text=True, timeout=120).splitlines()
    assert ["is damaged" in line for line in lines] == [True] * 3
