"""The compiled part of pursuit: what is done for one signal between two matrix products.

It is one file because Numba's cache does not notice a change in a function of another.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from dasksub.engine.compiler import compiled

LOSSES = ("squared", "welsch", "huber", "cauchy")
SQUARED, WELSCH, HUBER, CAUCHY = range(4)
# The width of each loss, in standard deviations, that is 95% efficient on Gaussian noise.
TUNING = (1.0, 2.985, 1.345, 2.385)
MAD_TO_DEVIATION = 1.4826
UNUSED = -1
# Views are padded with zeros to whole vectors, so that no loop has a scalar tail. Saved models
# hold their atoms this way, so the number is part of the stored format.
LANES = 16

# Reweighting stops when a round lowers the weighted squares by less than this share. A rough
# fit is enough to choose the next atom.
ROUGH, FINE = 0.2, 1e-4
# While atoms are missing, they and the gross errors inflate the estimated scale. Narrowing it
# until the last fit makes the search miss far fewer atoms.
SEARCH_WIDTH = 0.75
# In units of the machine epsilon: a correlation that is rounding error, and the share of its
# squared length that an atom must have outside the span of the earlier ones.
NOISE, INDEPENDENT = 32.0, 32.0
# Scaled entries are cut off here, so that sums of their squares cannot overflow.
HUGE = 1e15

# Nothing here allocates, and threads would contend for the reference counts of shared arrays.
_loop = compiled(allocates=False, fastmath=True, error_model="numpy")


class Rules(NamedTuple):
    """View v is columns `starts[v]` to `stops[v]`, in which atoms have length one or zero."""

    starts: np.ndarray
    stops: np.ndarray
    scales: np.ndarray  # of each view's noise, or zero to estimate it
    loss: int
    ridge: float
    tol: float
    max_iter: int
    balance: bool
    eps: float


class Tile(NamedTuple):
    """Some signals in mid pursuit, and scratch space. Each view is divided by its `units`."""

    signals: np.ndarray  # n x width
    weights: np.ndarray  # n x width
    gaps: np.ndarray  # n x width, or no rows: 1 where a value is missing, and the signal is zero
    pull: np.ndarray  # n x width: the weighted residual, times the view's gain
    support: np.ndarray  # n x k
    coef: np.ndarray  # n x views x k
    units: np.ndarray  # n x views
    gains: np.ndarray  # n x views: the first pulls together have length one
    left: np.ndarray  # n x views: the squared length of the pull
    active: np.ndarray  # n
    best: np.ndarray  # n: the best atom found so far in this step
    best_score: np.ndarray  # n
    residual: np.ndarray  # width
    spare: np.ndarray  # width
    scores: np.ndarray  # 2 x atoms at a time
    factor: np.ndarray  # n x views x k x k: Cholesky factors, with their diagonals inverted
    rhs: np.ndarray  # views x 2 x k


class Compressed(NamedTuple):
    """The arrays of sparse rows."""

    values: np.ndarray
    indices: np.ndarray
    starts: np.ndarray


class Frames(NamedTuple):
    """For each signal of a tile, columns for only the features that it or its atoms have.

    In any other the residual is zero, and so adds nothing to any sum.
    """

    atoms: np.ndarray  # n k x columns: each signal's own copies of those in its code
    sources: np.ndarray  # n k: which atoms those are
    features: np.ndarray  # n x columns: what each holds, if anything
    views: np.ndarray  # of each feature
    columns: np.ndarray  # of each feature, for the signal in hand
    filled: np.ndarray  # for that signal, each view's first free column
    products: np.ndarray  # views x atoms


def _larger(_: Any, a: Any, b: Any) -> Any:
    """`max` of two floats, in the one form whose reductions LLVM vectorises."""

    def generate(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        first_wins = builder.fcmp_ordered(">", *pair, flags=("fast",))
        return builder.select(first_wins, *pair, flags=("fast",))

    return a(a, a), generate


larger: Any = intrinsic(_larger)


@_loop
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = a.dtype.type(0)
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@_loop
def subtract_rows(
    base: np.ndarray,
    rows: np.ndarray,
    lo: int,
    chosen: np.ndarray,
    coef: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = base - coef @ rows[chosen, lo:], four rows to a sweep."""
    real, last = base.dtype.type, len(chosen) - 1
    if last < 0:
        for i in range(len(out)):
            out[i] = base[i]
    for at in range(0, len(chosen), 4):
        a, x = rows[chosen[at], lo:], real(coef[at])
        b, y = rows[chosen[min(at + 1, last)], lo:], real(coef[at + 1] if at + 1 <= last else 0)
        c, z = rows[chosen[min(at + 2, last)], lo:], real(coef[at + 2] if at + 2 <= last else 0)
        d, t = rows[chosen[min(at + 3, last)], lo:], real(coef[at + 3] if at + 3 <= last else 0)
        if at == 0:
            for i in range(len(out)):
                out[i] = base[i] - x * a[i] - y * b[i] - z * c[i] - t * d[i]
        else:
            for i in range(len(out)):
                out[i] -= x * a[i] + y * b[i] + z * c[i] + t * d[i]


@_loop
def largest(values: np.ndarray) -> float:
    top = values.dtype.type(0)
    for i in range(len(values)):
        top = larger(top, abs(values[i]))
    return top


@_loop
def position(values: np.ndarray, wanted: float) -> int:
    first = np.int32(len(values))
    for i in range(len(values)):
        first = min(first, np.int32(i) if values[i] == wanted else np.int32(len(values)))
    return int(first)


@_loop
def typical_size(residual: np.ndarray, signal: np.ndarray, fitted: int, sizes: np.ndarray) -> float:
    """The median of |residual|, leaving out the `fitted` smallest and where the signal is zero.

    A fit can zero as many entries as it has atoms, and sparse data is mostly zero already.
    Counting either would make the median zero, and all the information an outlier.
    """
    real = residual.dtype.type
    counted = np.int32(0)
    for i in range(len(sizes)):
        sizes[i] = abs(residual[i]) if signal[i] != 0 else real(0)
        counted = np.int32(counted + (signal[i] != 0))
    wanted = max(int(counted) - fitted + 1, 2) // 2  # counting from the largest
    # Bisection on vectorised counts is several times faster than partitioning.
    low, high = real(0), largest(sizes)
    while True:
        middle = real(max(np.sqrt(low) * np.sqrt(high), high / real(16)))
        if not low < middle < high:
            break
        above = np.int32(0)
        for i in range(len(sizes)):
            above = np.int32(above + (sizes[i] > middle))
        if above >= wanted:
            low = middle
        else:
            high = middle
            if above == wanted - 1:
                break
    found = real(0)
    for i in range(len(sizes)):
        found = larger(found, sizes[i] if sizes[i] <= high else real(0))
    return found


@_loop
def reweigh(residual: np.ndarray, loss: int, scale: float, weights: np.ndarray) -> None:
    """The half-quadratic weights, rho'(e) / e."""
    real = residual.dtype.type
    one, inverse = real(1), real(1 / (TUNING[loss] * scale))
    if loss == WELSCH:
        # exp(-u²) as the 64th power of a series, because a call to exp is not vectorised.
        for i in range(len(weights)):
            u = min(abs(residual[i]) * inverse, real(6))
            x = u * u * real(-1 / 64)
            y = real(1 / 720) + x * (real(1 / 5040) + x * real(1 / 40320))
            y = real(1 / 6) + x * (real(1 / 24) + x * (real(1 / 120) + x * y))
            y = one + x * (one + x * (real(1 / 2) + x * y))
            for _ in range(6):
                y *= y
            weights[i] = y if u < real(6) else real(0)
    elif loss == HUBER:
        for i in range(len(weights)):
            weights[i] = one / max(abs(residual[i]) * inverse, one)
    elif loss == CAUCHY:
        for i in range(len(weights)):
            u = min(abs(residual[i]) * inverse, real(HUGE))
            weights[i] = one / (one + u * u)
    else:
        for i in range(len(weights)):
            weights[i] = one


@_loop
def ignore_gaps(tile: Tile, n: int, lo: int, weights: np.ndarray) -> None:
    if len(tile.gaps):
        gaps = tile.gaps[n, lo:]
        for i in range(len(weights)):
            weights[i] -= weights[i] * gaps[i]


@_loop
def extend_factor(factor: np.ndarray, rhs: np.ndarray, at: int, eps: float) -> bool:
    """Turn row `at` of normal equations into that of their Cholesky factor and forward solve.

    An atom that depends on the earlier ones gets a zero pivot, so it is left out of the solve.
    """
    row = factor[at]
    rest, target = row[at], rhs[at]
    for j in range(at):
        value = row[j]
        for i in range(j):
            value -= row[i] * factor[j, i]
        row[j] = value = value * factor[j, j]
        rest -= value * value
        target -= value * rhs[j]
    independent = rest > INDEPENDENT * eps * row[at] + eps * eps
    row[at] = 1 / np.sqrt(rest) if independent else 0.0
    rhs[at] = target * row[at]
    return independent


@_loop
def solve_backward(factor: np.ndarray, rhs: np.ndarray, count: int, out: np.ndarray) -> None:
    for j in range(count - 1, -1, -1):
        value = rhs[j]
        for i in range(j + 1, count):
            value -= factor[i, j] * out[i]
        out[j] = value * factor[j, j]


@_loop
def weighted_products(
    weighted: np.ndarray, atoms: np.ndarray, lo: int, chosen: np.ndarray, out: np.ndarray
) -> None:
    """out = atoms[chosen, lo:] @ weighted, four atoms to a sweep."""
    last = len(chosen) - 1
    for at in range(0, len(chosen), 4):
        second, third, fourth = min(at + 1, last), min(at + 2, last), min(at + 3, last)
        a, b = atoms[chosen[at], lo:], atoms[chosen[second], lo:]
        c, d = atoms[chosen[third], lo:], atoms[chosen[fourth], lo:]
        x = y = z = t = weighted.dtype.type(0)
        for i in range(len(weighted)):
            x += weighted[i] * a[i]
            y += weighted[i] * b[i]
            z += weighted[i] * c[i]
            t += weighted[i] * d[i]
        out[at], out[second], out[third], out[fourth] = x, y, z, t


@_loop
def weighted_gram(
    weights: np.ndarray, atoms: np.ndarray, lo: int, chosen: np.ndarray, out: np.ndarray
) -> None:
    """At least the lower triangle of the chosen atoms' weighted products, two by four."""
    last = len(chosen) - 1
    for upper in range(0, len(chosen), 2):
        lower = min(upper + 1, last)
        p, q = atoms[chosen[upper], lo:], atoms[chosen[lower], lo:]
        for at in range(0, lower + 1, 4):
            second, third, fourth = min(at + 1, last), min(at + 2, last), min(at + 3, last)
            a, b = atoms[chosen[at], lo:], atoms[chosen[second], lo:]
            c, d = atoms[chosen[third], lo:], atoms[chosen[fourth], lo:]
            pa = pb = pc = pd = qa = qb = qc = qd = weights.dtype.type(0)
            for i in range(len(weights)):
                x, y = weights[i] * p[i], weights[i] * q[i]
                pa, pb, pc, pd = pa + x * a[i], pb + x * b[i], pc + x * c[i], pd + x * d[i]
                qa, qb, qc, qd = qa + y * a[i], qb + y * b[i], qc + y * c[i], qd + y * d[i]
            out[upper, at], out[upper, second], out[upper, third] = pa, pb, pc
            out[lower, at], out[lower, second], out[lower, third] = qa, qb, qc
            out[upper, fourth], out[lower, fourth] = pd, qd


@_loop
def include_last(tile: Tile, rules: Rules, atoms: np.ndarray, n: int, count: int) -> None:
    """Bring signal n's newest atom into its fit, at the present weights: one more Cholesky row."""
    chosen, at = tile.support[n, :count], count - 1
    rhs, step = tile.rhs[0, 0], tile.rhs[0, 1]
    for v in range(len(rules.scales)):
        lo, hi = rules.starts[v], rules.stops[v]
        atom, weights, spare = atoms[chosen[at], lo:hi], tile.weights[n, lo:hi], tile.spare[lo:hi]
        factor, gain = tile.factor[n, v], tile.gains[n, v]
        for i in range(len(spare)):
            spare[i] = weights[i] * atom[i]
        weighted_products(spare, atoms, lo, chosen, factor[at])
        factor[at, at] += rules.ridge
        for j in range(at):
            rhs[j] = 0
        rhs[at] = dot(tile.pull[n, lo:hi], atom) / gain if gain else 0.0
        extend_factor(factor, rhs, at, rules.eps)
        solve_backward(factor, rhs, count, step)
        for j in range(count):
            tile.coef[n, v, j] += step[j]


@_loop
def awaits_atom(entry: float, residual: float, plausible: float) -> bool:
    """Whether no atom in use reaches this entry of a sparse signal.

    It then keeps its first weight during the search, however well the rest is fitted: it may be
    the next atom's. An entry can also equal its residual by being vast, hence the bound.
    """
    return (residual == entry) & (abs(entry) < plausible)


@_loop
def refit(tile: Tile, rules: Rules, atoms: np.ndarray, n: int, count: int, last: bool) -> float:
    """Alternate weights and weighted least squares for signal n, and give its squared pull.

    It ends on the least squares, which leaves the pull orthogonal to the atoms in use.
    """
    chosen, rhs, step = tile.support[n, :count], tile.rhs[0, 0], tile.rhs[0, 1]
    real = atoms.dtype.type
    plausible = real(0 if last else 1 / np.sqrt(rules.eps))
    # Squared loss is fitted already, but one more round at the end corrects its rounding.
    rounds, left = int(last) if rules.loss == SQUARED else rules.max_iter, 0.0
    for v in range(len(rules.scales)):
        lo, hi = rules.starts[v], rules.stops[v]
        signal, weights, pull = tile.signals[n, lo:hi], tile.weights[n, lo:hi], tile.pull[n, lo:hi]
        residual, coef, factor = tile.residual[lo:hi], tile.coef[n, v], tile.factor[n, v]
        spare, scale, exact = tile.spare[lo:hi], rules.scales[v] / tile.units[n, v], False

        subtract_rows(signal, atoms, lo, chosen, coef, residual)
        for _ in range(rounds):
            if rules.loss != SQUARED and rules.scales[v] == 0:
                size = typical_size(residual, signal, count, spare)
                scale = MAD_TO_DEVIATION * size * (1 if last else SEARCH_WIDTH)
                exact, scale = scale <= np.sqrt(rules.eps), max(scale, np.sqrt(rules.eps))
            reweigh(residual, rules.loss, scale, spare)
            ignore_gaps(tile, n, lo, spare)
            before = real(0)
            for i in range(len(pull)):
                old, new = weights[i], spare[i]  # read first, or the loop is not vectorised
                weights[i] = weight = old if awaits_atom(signal[i], residual[i], plausible) else new
                pull[i] = value = weight * residual[i]
                before += value * residual[i]
            # Solving for the change, not the coefficients, also corrects earlier rounding.
            weighted_products(pull, atoms, lo, chosen, rhs)
            weighted_gram(weights, atoms, lo, chosen, factor)
            for at in range(count):
                factor[at, at] += rules.ridge
                rhs[at] -= rules.ridge * coef[at]
                extend_factor(factor, rhs, at, rules.eps)
            solve_backward(factor, rhs, count, step)
            saved = 0.0
            for at in range(count):
                coef[at] += step[at]
                saved += rhs[at] * rhs[at]
            subtract_rows(signal, atoms, lo, chosen, coef, residual)
            if exact or saved <= (FINE if last else ROUGH) * before:
                break

        gain, squares = real(tile.gains[n, v]), real(0)
        fitted_gain = real(0) if exact else gain
        for i in range(len(pull)):
            share = gain if awaits_atom(signal[i], residual[i], plausible) else fitted_gain
            pull[i] = value = share * weights[i] * residual[i]
            squares += value * value
        tile.left[n, v] = squares
        left += squares
    return left


@_loop
def begin(tile: Tile, rules: Rules, start: int, stop: int) -> None:
    """Scale those signals, and weigh their entries by their own sizes."""
    real, n_views = tile.signals.dtype.type, len(rules.scales)
    for n in range(start, stop):
        for v in range(n_views):
            lo, hi = rules.starts[v], rules.stops[v]
            signal, weights = tile.signals[n, lo:hi], tile.weights[n, lo:hi]
            pull = tile.pull[n, lo:hi]
            if rules.loss == SQUARED:
                unit = largest(signal)
            else:
                unit = typical_size(signal, signal, 0, tile.spare[lo:hi])
            unit = unit if unit > 0 else real(1)
            inverse = 1 / np.float64(unit)
            for i in range(len(signal)):
                signal[i] = min(max(signal[i] * inverse, -HUGE), HUGE)
            scale = rules.scales[v] * inverse or MAD_TO_DEVIATION * SEARCH_WIDTH
            reweigh(signal, rules.loss, scale, weights)
            ignore_gaps(tile, n, lo, weights)
            for i in range(len(signal)):
                pull[i] = weights[i] * signal[i]
            tile.units[n, v], tile.left[n, v] = unit, dot(pull, pull)

        total, top = 0.0, largest(tile.units[n])
        for v in range(n_views):
            length = np.sqrt(tile.left[n, v])
            gain = 1 / length if rules.balance else tile.units[n, v] / top
            tile.gains[n, v] = gain if length > 0 else 0.0
            total += (tile.gains[n, v] * length) ** 2
        for v in range(n_views):
            tile.gains[n, v] /= np.sqrt(total) if total > 0 else 1.0
            tile.left[n, v] *= tile.gains[n, v] ** 2
            pull, gain = tile.pull[n, rules.starts[v] : rules.stops[v]], real(tile.gains[n, v])
            for i in range(len(pull)):
                pull[i] *= gain
        tile.active[n], tile.best_score[n] = total > 0, 0


@_loop
def scan_products(tile: Tile, products: np.ndarray, first: int, barred: np.ndarray) -> None:
    """Keep each signal's best atom, given views x signals x atoms of correlations."""
    n_views, count, width = products.shape
    scores = tile.scores[0, :width]
    for n in range(count):
        if not tile.active[n]:
            continue
        for v in range(n_views):
            add_squares(products[v, n], v > 0, scores)
        for atom in tile.support[n]:
            if first <= atom < first + width:
                scores[atom - first] = 0
        if first <= barred[n] < first + width:
            scores[barred[n] - first] = 0
        top = largest(scores)
        if top > tile.best_score[n]:
            tile.best[n], tile.best_score[n] = first + position(scores, top), top


@_loop
def add_squares(values: np.ndarray, keep: bool, scores: np.ndarray) -> None:
    if keep:
        for j in range(len(scores)):
            scores[j] += values[j] * values[j]
    else:
        for j in range(len(scores)):
            scores[j] = values[j] * values[j]


@_loop
def take_best(
    tile: Tile, rules: Rules, atoms: np.ndarray, start: int, stop: int, used: int
) -> bool:
    """Add each signal's best atom to the `used` ones and refit. Says if any signal goes on."""
    going = False
    for n in range(start, stop):
        if not tile.active[n]:
            continue
        count, done = used, tile.best_score[n] <= (NOISE * rules.eps) ** 2
        if not done:
            tile.support[n, used], count = tile.best[n], used + 1
            include_last(tile, rules, atoms, n, count)
            done = count == tile.support.shape[1]
        if done or refit(tile, rules, atoms, n, count, False) <= rules.tol**2:
            done |= refit(tile, rules, atoms, n, count, True) <= rules.tol**2
        tile.active[n], tile.best_score[n] = not done, 0
        going |= not done
    return going


@_loop
def pursue_among(tile: Tile, rules: Rules, atoms: np.ndarray, candidates: np.ndarray) -> None:
    """Code each signal on its own few atoms, which stay in the cache from first step to last."""
    n_views, width = len(rules.scales), candidates.shape[1]
    scores, products = tile.scores[0, :width], tile.scores[1, :width]
    for n in range(len(candidates)):
        for used in range(tile.support.shape[1]):
            for v in range(n_views):
                lo, hi = rules.starts[v], rules.stops[v]
                weighted_products(tile.pull[n, lo:hi], atoms, lo, candidates[n], products)
                add_squares(products, v > 0, scores)
            for atom in tile.support[n, :used]:
                scores[position(candidates[n], atom)] = 0
            top = largest(scores)
            tile.best[n], tile.best_score[n] = candidates[n, position(scores, top)], top
            if not take_best(tile, rules, atoms, n, n + 1, used):
                break


@_loop
def admit(
    rows: Compressed, row: int, frames: Frames, rules: Rules, n: int, out: np.ndarray
) -> None:
    """Write a sparse row in signal n's columns, which gain any features that they lack."""
    for at in range(rows.starts[row], rows.starts[row + 1]):
        feature = rows.indices[at]
        if frames.columns[feature] == UNUSED:
            v = frames.views[feature]
            frames.columns[feature] = column = frames.filled[v]
            frames.features[n, column], frames.filled[v] = feature, column + 1
            rules.stops[v] = (column // LANES + 1) * LANES
        out[frames.columns[feature]] = rows.values[at]


@_loop
def correlate_all(
    pull: np.ndarray, frames: Frames, rules: Rules, n: int, by_feature: Compressed
) -> None:
    for v in range(len(rules.scales)):
        products = frames.products[v]
        for column in range(rules.starts[v], frames.filled[v]):
            feature, value = frames.features[n, column], pull[column]
            first, stop = by_feature.starts[feature], by_feature.starts[feature + 1]
            values, atoms = by_feature.values[first:stop], by_feature.indices[first:stop]
            for at in range(len(atoms)):
                products[np.uintp(atoms[at])] += value * values[at]


@_loop
def correlate_some(
    pull: np.ndarray, frames: Frames, atoms: Compressed, candidates: np.ndarray
) -> None:
    products, views = frames.products, frames.views
    for j in range(len(candidates)):
        atom = candidates[j]
        for at in range(atoms.starts[atom], atoms.starts[atom + 1]):
            feature = atoms.indices[at]
            column = frames.columns[feature]
            if column != UNUSED:
                products[views[feature], j] += pull[column] * atoms.values[at]


@_loop
def pursue_sparse(
    tile: Tile,
    rules: Rules,
    frames: Frames,
    signals: Compressed,
    gaps: Compressed,
    atoms: Compressed,
    by_feature: Compressed,
    candidates: np.ndarray,
    barred: np.ndarray,
) -> None:
    """Code each signal in its own frame, on its candidates or, with none, on any but one atom.

    The tile's support is rows of `frames.atoms`.
    """
    n_views, k, is_limited = len(rules.scales), tile.support.shape[1], candidates.shape[1] > 0
    scores = tile.scores[0, : frames.products.shape[1]]
    for n in range(len(barred)):
        for v in range(n_views):
            frames.filled[v] = rules.stops[v] = rules.starts[v]
        admit(signals, n, frames, rules, n, tile.signals[n])
        if len(tile.gaps):
            admit(gaps, n, frames, rules, n, tile.gaps[n])
        begin(tile, rules, n, n + 1)
        for used in range(k):
            frames.products.fill(0)
            if is_limited:
                correlate_some(tile.pull[n], frames, atoms, candidates[n])
            else:
                correlate_all(tile.pull[n], frames, rules, n, by_feature)
            for v in range(n_views):
                add_squares(frames.products[v], v > 0, scores)
            for atom in frames.sources[n * k : n * k + used]:
                scores[position(candidates[n], atom) if is_limited else atom] = 0
            if barred[n] != UNUSED:
                scores[barred[n]] = 0
            top, copy = largest(scores), n * k + used
            best = position(scores, top)
            frames.sources[copy] = candidates[n, best] if is_limited else best
            admit(atoms, frames.sources[copy], frames, rules, n, frames.atoms[copy])
            tile.best[n], tile.best_score[n] = copy, top
            if not take_best(tile, rules, frames.atoms, n, n + 1, used):
                break
        for v in range(n_views):
            for feature in frames.features[n, rules.starts[v] : frames.filled[v]]:
                frames.columns[feature] = UNUSED


@_loop
def pursue_by_gram(tile: Tile, rules: Rules, gram: np.ndarray, products: np.ndarray) -> None:
    """Squared loss from the first correlations alone: the atoms' Gram matrices give the rest."""
    n_views, count, width = products.shape
    scores, current = tile.scores[0, :width], tile.scores[1, :width]
    for n in range(count):
        support, coef = tile.support[n], tile.coef[n]
        for used in range(len(support) if tile.active[n] else 0):
            for v in range(n_views):
                subtract_rows(products[v, n], gram[v], 0, support[:used], coef[v], current)
                add_squares(current, v > 0, scores)
            for atom in support[:used]:
                scores[atom] = 0
            top = largest(scores)
            if top <= (NOISE * rules.eps) ** 2:
                break
            support[used] = best = position(scores, top)
            left, useful = 0.0, False
            for v in range(n_views):
                factor, rhs = tile.factor[0, v], tile.rhs[v, 0]
                for at in range(used + 1):
                    factor[used, at] = gram[v, support[at], best]
                factor[used, used] += rules.ridge
                rhs[used] = products[v, n, best]
                useful |= extend_factor(factor, rhs, used, rules.eps)
                penalty = rules.ridge * dot(coef[v], coef[v])
                solve_backward(factor, rhs, used + 1, coef[v])
                # The factor gives the penalised objective, which holds the ridge's term too.
                tile.left[n, v] += penalty - rhs[used] ** 2 - rules.ridge * dot(coef[v], coef[v])
                left += tile.left[n, v]
            if not useful:
                support[used] = UNUSED
            if not useful or (rules.tol > 0 and left <= rules.tol**2):
                break
        for v in range(n_views):
            for at in range(len(support) if tile.gains[n, v] else 0):
                coef[v, at] /= tile.gains[n, v]


@_loop
def class_errors(
    tile: Tile, rules: Rules, atoms: np.ndarray, owners: np.ndarray, errors: np.ndarray
) -> None:
    """The share of each signal's weighted squares that each class's atoms leave, over the views."""
    n_views, members, coef = len(rules.scales), tile.best, tile.rhs[0, 0]
    for n in range(len(errors)):
        support = tile.support[n]
        for v in range(n_views):
            lo, hi = rules.starts[v], rules.stops[v]
            signal, weights = tile.signals[n, lo:hi], tile.weights[n, lo:hi]
            residual = tile.residual[lo:hi]
            whole = weighted_squares(signal, weights)
            for first in range(len(support) if whole > 0 else 0):
                if support[first] == UNUSED:
                    break
                owner, count, seen = owners[support[first]], 0, False
                for at in range(len(support)):
                    if support[at] != UNUSED and owners[support[at]] == owner:
                        members[count], coef[count] = support[at], tile.coef[n, v, at]
                        count += 1
                        seen |= at < first
                if not seen:
                    subtract_rows(signal, atoms, lo, members[:count], coef, residual)
                    errors[n, owner] += (weighted_squares(residual, weights) / whole - 1) / n_views


@_loop
def weighted_squares(values: np.ndarray, weights: np.ndarray) -> float:
    total = values.dtype.type(0)
    for i in range(len(values)):
        total += weights[i] * values[i] * values[i]
    return total
