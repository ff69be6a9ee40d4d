"""The result of a fitting method, and the messages that several methods use."""

from typing import Any, NamedTuple, TypeAlias

Values: TypeAlias = dict[str, Any]
"""Parameters, or their gradients, by name."""

NO_SPREAD = "x has no spread: all its rows are the same"
NOT_CONVERGED = "the search did not converge, so the result is not a maximum"
NORMAL_LIMIT = "df runs to infinity: the tails of x are no heavier than a normal's"
COLLAPSE = (
    "the likelihood has no maximum: too many rows coincide or lie in one plane, and the scale"
    " collapses on them"
)


class Estimate(NamedTuple):
    """Fitted parameters, with a warning unless they are an ordinary interior maximum."""

    values: Values
    warning: str = ""


def join_warnings(*warnings: str | None) -> str:
    """Return the warnings that are not empty, as one."""
    return "; ".join(filter(None, warnings))
