"""`dasksub.srmp`: the sparse codes of signals on given dictionaries."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dasksub.base.apply import apply
from dasksub.data.columns import Column
from dasksub.data.inputs import Reading
from dasksub.data.location import PathLike
from dasksub.data.outputs import Output
from dasksub.data.views import Views, open_views
from dasksub.engine.kernels import Needs
from dasksub.engine.mask import require_missing
from dasksub.engine.observed import mask_for
from dasksub.errors import InputError
from dasksub.options import require_choice, require_count, require_positive
from dasksub.pursuit.atoms import mask_of_atoms, read_atoms, require_atoms
from dasksub.pursuit.coefficients import GivenAtoms, code_block
from dasksub.pursuit.greedy import Pursuit, PursuitSettings
from dasksub.pursuit.layout import join_unit_views
from dasksub.pursuit.loops import LOSSES

if TYPE_CHECKING:
    import xarray


def srmp(
    dictionaries: Any,
    signals: Any,
    *,
    n_nonzero: int | None = None,
    loss: str = "welsch",
    tol: float | None = None,
    scale: float | Sequence[float] | str = "auto",
    ridge: float = 0,
    max_iter: int = 20,
    balance_views: bool = True,
    weights: bool = False,
    missing: str = "error",
    client: Any = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **reading: Unpack[Reading],
) -> xarray.Dataset:
    """Code each signal on a few atoms, the same ones in every view, in spite of gross errors.

    It greedily lowers ``Σ_views Σ_entries rho(signal - coef @ atoms[support])``. With one view
    and squared loss that is plain orthogonal matching pursuit.

    Parameters
    ----------
    dictionaries : one input or several views, each of shape (n_atoms, features of that view)
        Atoms are rows, of any length. They must fit in each worker's memory.
    signals : as many views, each of shape (n_signals, features of that view)
    n_nonzero : int, optional
        The most atoms that a signal uses. A perfect fit stops sooner.
    loss : "welsch", "huber", "cauchy" or "squared"
    tol : float, optional
        Stop once `residual` is at most this. Give this, `n_nonzero`, or both.
    scale : "auto", float, or a float for each view
        The deviation of the ordinary noise. "auto" follows each signal's median residual.
    ridge : float
        A penalty on the squared coefficients of atoms scaled to length one.
    max_iter : int
        The most rounds of reweighting after each atom.
    balance_views : bool
        Give each view of a signal an equal say in the choice of atoms, whatever its units. False
        compares them as given, which with squared loss is textbook simultaneous OMP.
    weights : bool
        Also give each entry's weight, which is near 0 where the signal is corrupted.
    missing : "error", "skip" or "fill"
        For signals and atoms that lack some values. Those that lack all are always passed over:
        such an atom is never chosen, and such a signal gets a support of -1 and NaN for the rest.
    out : path, optional
        The workers write the result to this Zarr group, and the Dataset reads it lazily.

    Returns
    -------
    xarray.Dataset
        `support` (sample, atom) lists rows of the dictionaries in the order chosen, then -1.
        `coef` (sample, view, atom) are their coefficients. `residual` (sample) is the length of
        the weighted residual as a share of the weighted signal's. `weights0`, `weights1` and so
        on have the shapes of the views. The samples keep the signals' axes and coordinates.

    Examples
    --------
    >>> atoms = np.random.default_rng(0).standard_normal((50, 40))
    >>> signal = 3 * atoms[[7]] - 2 * atoms[[21]]
    >>> signal[0, :5] = 1000
    >>> codes = srmp(atoms, signal, n_nonzero=2)
    >>> codes.support.values, codes.coef.values.round(6)
    (array([[ 7, 21]], dtype=int32), array([[[ 3., -2.]]]))
    """
    require_count("n_nonzero", n_nonzero, None)
    require_choice("loss", loss, *LOSSES)
    require_positive("tol", tol, None, below=1)
    require_positive("ridge", ridge, 0, 0.0)
    require_count("max_iter", max_iter)
    require_missing(missing)
    if missing == "fill":
        raise InputError("srmp cannot fill gaps: pass missing='skip'")
    if n_nonzero is None and tol is None:
        raise InputError("give n_nonzero or tol, to say when to stop")
    # A dimension's name is that of the signals; atoms lie along another.
    by_name = isinstance(reading.get("sample_axis"), str | tuple | list)
    atom_reading: Reading = {**reading, "sample_axis": None} if by_name else reading
    atoms = open_views(dictionaries, "atoms", **atom_reading)
    views = open_views(signals, **reading).matching(
        atoms.widths,
        atoms.names,
        "the dictionary",
        "the signal array",
        features=[each.feature_names for each in atoms.sources],
        allow_missing=reading.get("allow_missing_features", False),
    )
    views.require_features([each.feature_labels for each in atoms.sources], "in the dictionary")
    inputs, scales = [*views.sources, *atoms.sources], _scales(scale, len(views.sources))
    output = Output.if_wanted(out, "code", overwrite, inputs, reading)

    dtype = np.result_type(*(source.dtype for source in inputs), np.float32)
    dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
    try:
        mask = mask_of_atoms(atoms, client, missing, lambda engine: mask_for(engine, missing))
        rows, numbers = read_atoms(atoms, client, mask)
        joined, lengths = join_unit_views(rows, dtype)
    except InputError as error:
        raise type(error)(f"in the dictionary, {error}") from None
    del rows
    require_atoms(n_nonzero, len(numbers), "atom(s)")
    settings = PursuitSettings(
        n_nonzero=int(n_nonzero or min(len(numbers), max(atoms.widths))),
        loss=loss,
        ridge=float(ridge),
        tol=float(tol or 0),
        scale=scales,
        max_iter=int(max_iter),
        balance=bool(balance_views),
    )
    coder = Pursuit(joined, atoms.widths, settings).prepared_for(views.n_rows)
    shapes = tuple(source.shape[1:] for source in views.sources) if weights else ()
    columns = _columns(views, settings.n_nonzero, dtype, weights)
    needs = Needs(
        task=coder.task_bytes + lengths.nbytes,
        operations=2 * coder.n_entries * settings.n_nonzero,
        advice="Each worker holds the dictionary; pass out= to keep the codes on disk",
        sparse=True,
    )
    work = code_block, GivenAtoms(coder, lengths, numbers, shapes), columns, client, output
    facts = {"loss": loss, "n_atoms": atoms.n_rows}
    return apply(
        views.sources, *work, title="SRMP", attrs=facts, needs=needs, lazy=False, mask=mask
    ).dataset()


def _scales(scale: Any, n_views: int) -> tuple[float, ...]:
    each = list(scale) if np.ndim(scale) else [scale] * n_views
    if len(each) != n_views:
        raise InputError(f"scale has {len(each)} value(s), but there are {n_views} view(s)")
    for value in each:
        require_positive("scale", value, "auto")
    return tuple(0.0 if value == "auto" else float(value) for value in each)


def _columns(views: Views, n_nonzero: int, dtype: np.dtype, weights: bool) -> dict[str, Column]:
    columns = {
        "support": Column(np.int32, {"atom": n_nonzero}),
        "coef": Column(dtype, {"view": len(views.sources), "atom": n_nonzero}),
        "residual": Column(dtype),
    }
    for at, source in enumerate(views.sources if weights else ()):
        axes = {f"{name}{at}": length for name, length in source.feature_axes.items()}
        columns[f"weights{at}"] = Column(dtype, axes)
    return columns
