"""Structures, and functions whose implementation depends on a covariance's structure."""

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nbdist._jit import Array, kernel
from nbdist._jit.calls import primitive
from nbdist._jit.compiler import call
from nbdist._jit.decorator import is_kernel, wrapping
from nbdist._jit.deferred import deferred


class Sizes(NamedTuple):
    """The lengths of a structure's arrays, for given d and k."""

    packed: int
    columns: int
    """Of what the user gave, which has d rows and ends the packed array."""
    adjoint: int
    scratch: int
    """The most that one of its methods acquires at once, which a GPU limits."""
    observed: int
    """For a closed structure, what `maps.observe` writes."""
    latent: int
    """How many of those items move a conditional mean."""


@dataclass(frozen=True, eq=False)
class Structure:
    """A way to store a factored covariance. `protocol` says what each must supply."""

    cls: Any
    unpack: Any
    sizes: Any
    is_closed: bool = False
    """Whether it has its own `maps`, whose marginals, conditionals and multiples keep it."""
    pooled_from: int = 2**62
    """The length from which all SIMD lanes add to one `Adjoint`."""
    reads_given: bool = True
    """Whether its methods read what the user gave. If not, a GPU gets the array without that."""

    def __post_init__(self) -> None:
        self.cls.structure = self


@functools.cache
def unpacking(unpack: Any, function: Any) -> Any:
    """Return a kernel like `function` that takes a packed array in place of its first argument."""

    @wrapping(function, unpack, allocates=function.allocates)
    def unpacked(cov: Array, *rest: Any) -> Any:
        return function(unpack(cov), *rest)

    return unpacked


def generic(*, defer: bool = False, **options: Any) -> Callable[[Any], Any]:
    """Make a function ``f(S, ...)`` generic over the structure of S, like `singledispatch`.

    The decorated body is the default, and ``@f.register(cls)`` adds the version for a class. Each
    is a kernel with these `options`. ``f.on_packed(structure)`` is the version that takes a packed
    array for S. With `defer`, each version is `deferred`: it compiles only when it is reached, and
    returns a float.
    """
    options["allocates"] = defer or options.get("allocates", False)

    def decorate(default: Any) -> Any:
        versions: dict[type, Any] = {object: kernel(**options)(default)}

        def version(cls: type) -> Any:
            return next(versions[base] for base in cls.__mro__ if base in versions)

        def register(cls: type) -> Callable[[Any], Any]:
            def add(own: Any) -> Any:
                versions[cls] = own if is_kernel(own) else kernel(**options)(own)
                return own

            return add

        @functools.cache
        def on_packed(structure: Structure) -> Any:
            if not defer:
                return unpacking(structure.unpack, version(structure.cls))
            # A copy of its own, under the name that this module's `__getattr__` resolves
            body = unpacking.__wrapped__(structure.unpack, version(structure.cls))
            body.__name__ = f"{_path(default)}@{_path(structure.cls)}"
            return deferred(body)

        def typer(context: Any, S: Any, *rest: Any) -> Any:
            chosen = _passing_packed(on_packed(S.cls.structure)) if defer else version(S.cls)
            return call(chosen, context, S, *rest)

        @functools.wraps(default, updated=())
        def function(S: Any, *rest: Any) -> Any:
            return on_packed(S.structure)(S.packed, *rest) if defer else version(type(S))(S, *rest)

        vars(function).update(register=register, on_packed=on_packed)
        vars(function).update(simd=default.simd, work=default.work, allocates=default.allocates)
        return primitive(typer)(function)

    return decorate


@functools.cache
def _passing_packed(function: Any) -> Any:
    @wrapping(function)
    def passing_packed(S: Any, *rest: Any) -> Any:
        return function(S.packed, *rest)

    return passing_packed


def _path(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__name__}"


def __getattr__(name: str) -> Any:
    """Return a deferred version of a generic function, which running code asks for by name."""
    if "@" not in name:
        raise AttributeError(name)
    function, cls = map(pkgutil.resolve_name, name.split("@"))
    return function.on_packed(cls.structure)
