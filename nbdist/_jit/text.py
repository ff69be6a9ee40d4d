"""Write a short kernel as text, for calls whose arguments are known only by name."""

import functools
from typing import Any

from nbdist._jit.decorator import kernel, named
from nbdist._jit.sources import digest


class Source:
    """The text of one function, and the globals that it refers to."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {}

    def refer(self, value: Any) -> str:
        """Return a name for a global."""
        name = f"_{getattr(value, '__name__', 'constant').strip('_<>')}{len(self.scope)}"
        self.scope[name] = value
        return name

    def call(self, function: Any, *args: str) -> str:
        """Return the text of a call."""
        return f"{self.refer(function)}({', '.join(args)})"

    def kernel(self, name: str, parameters: list[str], simd: bool, work: int = 0) -> Any:
        """Return the function as a kernel: the same one for the same text and globals."""
        text = "\n    ".join([f"def {name}({', '.join(parameters)}):", *self.lines])
        return _define(name, text, tuple(self.scope.items()), simd, work)


def briefly_named(code: Any, *parts: Any) -> Any:
    """Return a closure that is named after a digest of what it closes over; see `named`."""
    code.__qualname__ = f"{code.__name__}[{digest(named(code, *parts).__qualname__)[:16]}]"
    return code


@functools.cache
def _define(name: str, text: str, scope: tuple[tuple[str, Any], ...], simd: bool, work: int) -> Any:
    names = dict(scope, __name__=__name__)
    exec(text, names)
    function = briefly_named(names.pop(name), text, *[value for _, value in scope])
    return kernel(simd=simd, work=work)(function)
