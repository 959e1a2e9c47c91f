"""`dasksub.save` and `dasksub.load`, for an estimator or a pipeline of them."""

from typing import Any

from dasksub.base import records
from dasksub.base.pipeline import as_model
from dasksub.data.location import Location, PathLike


def save(
    model: Any,
    path: PathLike,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Store a fitted estimator, or a `Pipeline` of them, as a Zarr group that `load` opens.

    An estimator is stored as its parameters and its attributes whose names end in an underscore.
    A pipeline may also hold scikit-learn's `StandardScaler`, `Normalizer` and `PCA`.
    """
    as_model(model)
    records.write(model, path, overwrite, storage_options)


def load(path: PathLike, *, storage_options: dict[str, Any] | None = None) -> Any:
    """Open a model that `save` stored. It runs no code from the file.

    Per-sample results of more than 256 MB, such as `labels_`, come as Dask arrays that read it.
    Raises `InputError` if the model is damaged, incomplete or from a newer release.
    """
    return records.read(Location.of(path, storage_options), as_model)
