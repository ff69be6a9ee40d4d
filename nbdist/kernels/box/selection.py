"""Choose an estimator for one block's probability, by trying each on a part of the budget."""

import numpy as np

from nbdist._jit import Array, Real, kernel, sqrt, strong
from nbdist._jit.deferred import deferred, must_run
from nbdist._jit.interrupts import interrupted
from nbdist.kernels.box import common_factor, proposal, union
from nbdist.kernels.box.constraints import contiguous
from nbdist.kernels.box.proposal import DF, LOG_SCALE
from nbdist.kernels.box.rqmc import ERROR, ESTIMATE, SEED, STEPS, STOP_ABOVE, integrate, new_run
from nbdist.kernels.special.elementary import INF, LOG_2, exp, log1p

_TRIAL = 2.0**-8  # the fraction of the budget after which other estimators are tried


@kernel
def rank_threshold(rtol: Real) -> Real:
    """Return the `threshold` for `reorder`, under which a row counts as dependent."""
    return min(0.01 * rtol, 1e-6)


@kernel(allocates=True)
def log_probability(
    rows: Array, plan: Array, run: Array, log_condition: Real, rtol: Real, budget: Real, pool: int
) -> Real:
    """Return the log-probability of the rows less `log_condition`, given their plan and a new run.

    The run's `ERROR` becomes that of the result. The complement's relative error must also be
    within ``sqrt(rtol)``.
    """
    near_one = run[STOP_ABOVE] = log_condition + log1p(-sqrt(rtol))
    proposal.fit(plan, run)
    value = must_run(integrate(plan, np.zeros((0, 0)), run, rtol, _TRIAL * budget, pool))
    if (run[ERROR] <= rtol and value <= near_one) or interrupted(0):
        return value - log_condition
    return _by_the_best(rows, plan, run, log_condition, rtol, budget, pool)


@kernel(allocates=True)
def _another(run: Array) -> Array:
    return new_run(run[DF], run[LOG_SCALE], int(run[SEED]))


@kernel
def _inefficiency(run: Array) -> Real:
    """Return about the error that a run would have after one step."""
    return run[ERROR] * sqrt(run[STEPS])


@deferred
def _by_the_best(
    rows: Array,
    given: Array,
    first: Array,
    log_condition: Real,
    rtol: Real,
    budget: Real,
    pool: int,
) -> Real:
    """Finish `log_probability`, where its `first` run was too slow or came out near 1."""
    best = plan = contiguous(given)
    run, near_one, no_faces = first, first[STOP_ABOVE], np.zeros((0, 0))
    if first[ESTIMATE] <= near_one:
        other, rival = np.zeros((len(plan) + 1, plan.shape[1] + 1)), _another(first)
        if must_run(common_factor.reorder(rows, rank_threshold(rtol), other)):
            proposal.fit(other, rival)
            must_run(integrate(other, no_faces, rival, rtol, 0.25 * _TRIAL * budget, pool))
            if _inefficiency(rival) < _inefficiency(first):
                best, run = other, rival
    value = strong(1.0)
    if run[ESTIMATE] > near_one or (run[ESTIMATE] > log_condition - LOG_2 and rtol < run[ERROR]):
        value = must_run(_by_union(plan, run, log_condition, rtol, budget, pool))
    if value > 0.0:
        run[STOP_ABOVE] = INF
        value = must_run(integrate(best, no_faces, run, rtol, budget, pool)) - log_condition
    first[ERROR] = run[ERROR]
    return value


@deferred
def _by_union(
    plan: Array, rival: Array, log_condition: Real, rtol: Real, budget: Real, pool: int
) -> Real:
    """Return the log-probability from its complement, and write its error over the `rival` run's.

    The result is 1 instead if the complement is not small, and the rival is more efficient.
    """
    rows, faces = union.find_faces(contiguous(plan), rival[DF], rival[LOG_SCALE], log_condition)
    if not len(faces):
        rival[ERROR] = INF if interrupted(0) else 0.0
        return strong(0.0)
    run, loose = _another(rival), sqrt(rtol)
    outside = exp(
        must_run(integrate(rows, faces, run, loose, _TRIAL * budget, pool)) - log_condition
    )
    odds = outside / max(1.0 - outside, 1e-3)
    tight = min(loose, rtol / odds)
    if outside > loose:
        must_run(integrate(rows, faces, run, tight, _TRIAL * budget, pool))
        if run[ERROR] > tight and odds * _inefficiency(run) > _inefficiency(rival):
            return strong(1.0)
    outside = exp(must_run(integrate(rows, faces, run, tight, budget, pool)) - log_condition)
    rival[ERROR] = rtol * run[ERROR] / tight
    return log1p(-min(outside, 1.0))
