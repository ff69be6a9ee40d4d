"""The `method` decorator, by which a family adds a method to those of its base class."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from nbdist._core import calls
from nbdist._core.declaration import Method, arguments

F = TypeVar("F")


def _running_kernel(function: Any) -> Any:
    """Return the Python method that runs the kernel which has `function`'s name."""
    name = function.__name__
    _, *given = arguments(function)
    if given[:1] != ["x"] or set(given) - {"x", "out", "work", "missing"}:
        raise TypeError(
            f"{name} runs a kernel at each point, so declare it as {name}(self, x). For other"
            " arguments, write its body and use method(compiled=...)"
        )

    def plain(self: Any, x: Any, out: Any = None, work: Any = None) -> Any:
        return calls.run(self, name, x, out)

    def either(
        self: Any, x: Any, out: Any = None, work: Any = None, *, missing: Any = False
    ) -> Any:
        return calls.run(self, f"marginal_{name}" if missing else name, x, out)

    chosen = either if "missing" in (function.__kwdefaults__ or ()) else plain
    del functools.update_wrapper(chosen, function).__wrapped__  # so it keeps its own signature
    return chosen


def _marking(function: Any) -> Any:
    """Wrap a class method, so that it records its name in the `_built_by` of its result."""

    @functools.wraps(function)
    def construct(*args: Any, **options: Any) -> Any:
        dist = function(*args, **options)
        vars(dist)["_built_by"] = function.__name__
        return dist

    return construct


@overload
def method(function: F, /) -> F: ...
@overload
def method(
    *,
    sized_by: str = ...,
    integer: bool = ...,
    missing: bool = ...,
    heavy: bool = ...,
    compiled: Any = ...,
    batches: bool = ...,
    gradient: Any = ...,
) -> Callable[[F], F]: ...
def method(
    function: Any = None,
    /,
    *,
    sized_by: str = "",
    integer: bool = False,
    missing: bool = False,
    heavy: bool = False,
    compiled: Any = None,
    batches: bool = False,
    gradient: Any = None,
) -> Any:
    """Add a method to a family, for Python and for compiled code alike.

    By default the method runs the family's kernel of the same name at each point, as `logpdf`
    does. It takes ``(x, out=None, work=None)``, and its body is only a docstring. If it also has a
    keyword ``missing=False``, then ``missing=True`` runs the kernel ``marginal_<name>``. A result
    that is one number is NaN for a point outside the support.

    Parameters
    ----------
    sized_by : str
        For a kernel that writes to ``out``: the parameter whose last axis the result has. By
        default the result has a point's shape.
    integer : bool
        Return int64, with -1 for a distribution that is not valid.
    missing : bool
        The kernel takes rows with missing values, so covariances are prepared for those.
    heavy : bool
        Each point is slow enough to be worth a thread of its own.
    compiled : kernel
        Keep the method's body for Python, and call this kernel in compiled code. It takes the same
        arguments, starting with the distribution or the class. This also serves a property or a
        class method, with `method` as the inner decorator.
    batches : bool
        Whether `compiled` also takes a batch of distributions.
    gradient : kernel
        For a class method that builds a distribution from other parameters.
        ``gradient(dist, *parts)`` applies the chain rule: it takes the gradient in each of the
        class's parameters, and returns the gradient in the class method's arguments.
    """
    declared = Method(sized_by, integer, missing, heavy, compiled, batches, gradient)

    def decorate(function: Any) -> Any:
        if declared.compiled is None:
            function = _running_kernel(function)
        elif declared.gradient:
            function = _marking(function)
        function.declared = declared
        return function

    return decorate if function is None else decorate(function)
