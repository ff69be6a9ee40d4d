"""Give a helpful error when a method is called on the class, as in ``Normal.cdf(1.96)``."""

import abc
import functools
import inspect
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

from nbdist._jit.calls import cached


def advice(cls: Any, method: str) -> str:
    """Return what to write in place of a method's call on the class."""
    given = inspect.signature(cls).parameters.values()
    listed = ", ".join(p.name for p in given if p.kind is not p.KEYWORD_ONLY)
    return (
        f"{cls.__name__}.{method} was called on the class. Build the distribution first, as in"
        f" {cls.__name__}({listed}).{method}(...)"
    )


@cached
def _checking_self(cls: Any, name: str, function: Any) -> Any:
    @functools.wraps(function)
    def method(*args: Any, **options: Any) -> Any:
        if not isinstance(type(args[0] if args else options.get("self")), FamilyType):
            raise TypeError(advice(cls, name))
        return function(*args, **options)

    method.__module__, method.__qualname__ = cls.__module__, f"{cls.__qualname__}.{name}"
    return method


class _Property(property):
    """Stands for a property on the class, where SciPy has a method such as ``norm.mean(0, 1)``."""

    owner: Any
    name: str

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(advice(self.owner, self.name).removesuffix("(...)"))

    def __reduce__(self) -> tuple[Any, ...]:
        return property, (self.fget, self.fset, self.fdel)


@cached
def _refusing_calls(cls: Any, name: str, found: property) -> property:
    twin = _Property(found.fget, found.fset, found.fdel)
    twin.owner, twin.name = cls, name
    return twin


class FamilyType(abc.ABCMeta):
    """Checks `self` in a method that is read from the class. An instance's calls never come here.

    It extends `ABCMeta` so that a family can have an abstract class among its bases.
    """

    if not TYPE_CHECKING:  # a type checker would allow any attribute

        def __getattribute__(cls, name: str) -> Any:
            found = type.__getattribute__(cls, name)
            if type(found) not in (FunctionType, property) or name.startswith("_"):
                return found
            if type(found) is property:
                return _refusing_calls(cls, name, found)
            is_method = inspect.getattr_static(cls, name) is found  # and no static one
            return _checking_self(cls, name, found) if is_method else found
