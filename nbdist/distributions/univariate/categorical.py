"""The categorical distribution."""

import numbers
from typing import Any

import numpy as np

from nbdist._core.distribution import DiscreteDistribution
from nbdist._core.domains import Domain
from nbdist._core.ordering import Permutation
from nbdist._core.parameters import Parameter, Table
from nbdist._engine import arrays, labels
from nbdist._engine.labelled import LabelledArray, with_axes
from nbdist.kernels import categorical

_LOGIT = Domain(categorical.is_logit, "finite or -inf", bounds=(-np.inf, np.inf))
MOST_CATEGORIES = 10**8  # categories that a fit or an index may ask for


def _is_category(label: Any) -> bool:
    is_number = isinstance(label, numbers.Real | np.bool_)
    return is_number and 0 <= label < MOST_CATEGORIES and label == int(label)


class _Logits(Parameter):
    """Declares the logits, whose labels are the categories themselves."""

    def match(self, known: labels.Labels, value: Any) -> tuple[Any, list[Permutation]]:
        if type(value) in (list, tuple):
            items = [self.match(known, item)[0] for item in value]
            return items, []
        *others, own = None, *labels.of(value, self.name)
        if own is None or own is labels.UNKNOWN or list(own) == list(range(len(own))):
            return super().match(known, value)
        if names := [label for label in own if not _is_category(label)]:
            if isinstance(value, LabelledArray):  # such as a named Dirichlet's mean
                return super().match(known, value)
            raise ValueError(
                f"logits has the label {names[0]!r}, but the categories are 0, 1, 2...:"
                " label it by those, or pass a plain array to number them by position"
            )
        places = np.array(list(own)).astype(np.intp)
        if len(np.unique(places)) < len(places):
            raise ValueError("logits has a category twice among its labels")
        given = arrays.floats(value, self.name)
        logits = np.full((*given.shape[:-1], places.max() + 1), -np.inf, given.dtype)
        logits[..., places] = given
        axes = [*others[1:], range(logits.shape[-1])]
        logits, moves = super().match(known, with_axes(logits, axes))
        return logits, [*moves, Permutation((self.name,), -1, "k", places)]


class Categorical(DiscreteDistribution):
    """One of the categories 0 to k - 1.

    The probability is f / Z, with ``f = exp(logits[x] - max(logits))`` and Z the sum of those.
    `fit` takes ``k=``, and otherwise counts the categories up to the largest in the data.

    Parameters
    ----------
    logits : array_like, shape (..., k)
        Log-probabilities, up to a constant. -inf rules a category out. The labels of a series, or a
        frame's columns, are the categories, and one that they leave out is ruled out.

    Examples
    --------
    >>> nbdist.Categorical([0.0, -np.inf, np.log(3.0)]).probabilities.round(2)
    array([0.25, 0.  , 0.75])
    """

    logits: Parameter = _Logits(_LOGIT, "k")
    probabilities: Table = Table("k")
    """The probability of each category."""
    tails: Table = Table(2, "k")
    """The cdf and the sf of each category."""
    support = Domain.between(0, "last", whole=True)
    constraints = (Domain(categorical.has_a_category, "above -inf in some category", "logits"),)
    kernels = categorical
