"""The probability of leaving a box, which is that of a union of half-spaces: the box's *faces*.

It is the sum over the faces of the probability of being beyond one, times the mean there of 1 / S,
where S counts the faces that a point is beyond. The relative error does not grow as the
probability falls.

Each face has a plan of its own, of one row, or two with a skew family's latent one. One
unconstrained draw of all the rows serves every face: it is moved along those one or two rows, to
where the face's plan puts them.
"""

import numpy as np

from nbdist._jit import Array, Real, Result, fma, kernel, select, strong, view
from nbdist._jit.deferred import deferred, must_run, ran
from nbdist._jit.lanes import numbers, width, zeros_beside
from nbdist._jit.scratch import acquire, on_stack, release
from nbdist.kernels.box import proposal, reordering, sobol, weights
from nbdist.kernels.box.constraints import (
    CENTRE,
    HEADER,
    LOWER,
    ORIGIN,
    UNIT,
    UPPER,
    WIDTH,
    contiguous,
    copy_row,
    count_variables,
    divide_row,
    gram,
    new_constraints,
    row_length,
    variable_of,
)
from nbdist.kernels.box.proposal import DF, LOG_CONSTANT, LOG_SCALE, PROPOSAL_SIZE, UNDERFLOW, is_t
from nbdist.kernels.special.elementary import INF, NAN, exp, log, maximum
from nbdist.kernels.special.gaussian import ndtri

DIMENSIONS = 3
"""Those of Sobol's dimensions that a face's plan takes, before the unconstrained draw's."""

# A face is an array: its proposal, the index of its row, that of the latent row or -1, its plan.
_ROW, _LATENT, _PLAN = range(PROPOSAL_SIZE, PROPOSAL_SIZE + 3)
_FACE_SIZE = _PLAN + 2 * (HEADER + 2)
_real, _word = (zeros_beside(np.float64, each) for each in (np.float64, np.uint32))


@kernel
def steps_per_point(rows: int, faces: int) -> Real:
    """Return the steps that the faces add to one point in each replicate."""
    return strong(sobol.REPLICATES * faces * (4.0 + rows / 40.0))


@kernel
def _plan_of(face: Array) -> Array:
    return Result(view(face, _PLAN, (1 + (face[_LATENT] >= 0.0), HEADER + 2)))


@kernel(allocates=True)
def _with_correlations(plan: Array, log_scale: Real) -> Array:
    """Return the plan's rows with unit length and unscaled limits, each before its correlations."""
    m, rank = len(plan), count_variables(plan)
    rows = new_constraints(m, rank + m)
    for i in range(m):
        divide_row(plan[i], row_length(plan, i), rank, rows[i])
        for j in range(WIDTH + 1):
            rows[i, j] /= exp(log_scale)
    must_run(gram(rows[:, HEADER : HEADER + rank], rows[:, HEADER + rank :]))
    return rows


@kernel(allocates=True)
def find_faces(plan: Array, df: Real, log_scale: Real, log_condition: Real) -> tuple[Array, Array]:
    """Return the rows and the faces that `weigh` takes. There are no faces if it is interrupted."""
    m, rank, rows = len(plan), count_variables(plan), _with_correlations(plan, log_scale)
    latent = -1
    for i in range(m):
        if log_condition < 0.0 and plan[i, ORIGIN] == m - 1:
            latent = i
    faces, count = np.zeros((2 * m, _FACE_SIZE)), 0
    constraints = new_constraints(1 + (latent >= 0), rank)
    for place in range(2 * m):
        i, side = place // 2, place % 2
        limit = rows[i, side]
        underflows = not is_t(df) and limit * limit > UNDERFLOW - 2.0 * log_condition
        if i == latent or not abs(limit) < INF or underflows:
            continue
        for k in range(len(constraints)):
            copy_row(rows[latent if k else i], rank, constraints[k])
        beyond, face = constraints[0], faces[count]
        beyond[LOWER], beyond[UPPER] = (limit, INF) if side == UPPER else (-INF, limit)
        beyond[WIDTH] = INF
        face[_ROW], face[_LATENT] = i, latent
        face[DF], face[LOG_SCALE] = df, proposal.rescale(constraints, df)
        if not must_run(reordering.reorder(constraints, strong(1e-6), -1, _plan_of(face))):
            return rows, faces[:0]
        proposal.fit(_plan_of(face), face)
        count += 1
    return rows, faces[:count]


@kernel
def _count_beyond(rows: Array, face: Array, unconstrained: Array, drawn: Array) -> Real:
    """Return S, for the `unconstrained` draw moved to the values that the face's plan has drawn."""
    plan, own, latent = _plan_of(face), int(face[_ROW]), int(face[_LATENT])
    first, second = plan[0], plan[len(plan) - 1]
    a, b = (latent, own) if first[ORIGIN] else (own, max(latent, 0))
    # The move is these multiples of rows a and b.
    along_a, along_b = drawn[0] + first[CENTRE] - unconstrained[a] / first[UNIT], _real()
    if count_variables(plan) > 1:
        slope = second[HEADER]
        along_b = drawn[1] + second[CENTRE] - unconstrained[b] / second[UNIT] - slope * along_a
        along_a, along_b = along_a - slope * along_b, along_b / second[UNIT]
    along_a = along_a / first[UNIT]
    scale = count = _real() + 1.0
    if is_t(face[DF]):
        scale = drawn[count_variables(plan)] * exp(face[LOG_SCALE])
    m = len(rows)
    with_a, with_b = view(rows[a], rows.shape[1] - m, (m,)), view(rows[b], rows.shape[1] - m, (m,))
    for i in range(m):
        if i != own and i != latent:
            x = fma(with_a[i], along_a, fma(with_b[i], along_b, unconstrained[i]))
            beyond = (x > rows[i, UPPER] * scale) | (x < rows[i, LOWER] * scale)
            count = select(beyond, count + 1.0, count)
    return count


@kernel
def _draw_rows(rows: Array, directions: Array, first: int, z: Array, out: Array) -> None:
    """Write an unconstrained draw of the rows, at the points from `first` on."""
    bits = on_stack(1, _word())
    for k in range(len(z)):
        own = directions[DIMENSIONS + k]
        sobol.first_points(own, numbers(bits))
        z[k] = ndtri(sobol.uniform(_real(), bits[0] ^ sobol.offset(own, first)))
    for i in range(len(rows)):
        out[i] = weights.partial_sum(rows[i], variable_of(rows, i) + 1, z)


@deferred
def weigh(given: Array, faces: Array, directions: Array, first: int, out: Array) -> Real:
    """Write the log-weights of the points from `first` on, each summed over the faces."""
    rows, m, lanes = contiguous(given), len(given), width(_real())
    rank = count_variables(rows)
    shifted = directions[:DIMENSIONS].copy()  # each face has a digital shift of its own
    scratch = acquire(rank + m, _real())
    z, unconstrained = view(scratch, 0, (rank,)), view(scratch, rank, (m,))
    logs, drawn = on_stack(1, _real()), on_stack(DIMENSIONS, _real())
    for start in range(0, len(out), lanes):
        _draw_rows(rows, directions, first + start, z, unconstrained)
        level, total = _real() - 1e300, _real()
        for j in range(len(faces)):
            face = view(numbers(faces), j * _FACE_SIZE, (_FACE_SIZE,))
            plan = _plan_of(face)
            d = count_variables(plan) + is_t(face[DF])
            for k in range(d):
                shifted[k, sobol.COLUMNS] = directions[k, sobol.COLUMNS] ^ sobol.hashed(3 * j + k)
            own, values = (
                view(shifted, 0, (d, shifted.shape[1])),
                view(numbers(drawn), 0, (d, lanes)),
            )
            if not ran(weights.in_float64(plan, face, own, first + start, numbers(logs), values)):
                release(scratch)
                return strong(NAN)
            value = logs[0] + face[LOG_CONSTANT]
            top = maximum(level, value)
            weight = exp(value - top) / _count_beyond(rows, face, unconstrained, drawn)
            level, total = top, fma(total, exp(level - top), weight)
        logs[0] = level + log(total)
        weights.store_lanes(logs, 0, out, start)
    release(scratch)
    return strong(0.0)
