"""Generate a family's ``__init__``, or trace how an explicit one forwards its arguments."""

import inspect
from typing import Any, NoReturn

from nbdist._core.declaration import arguments
from nbdist._core.parameters import REQUIRED, BaseParameter
from nbdist._jit.calls import cached


def _write_constructor(family: Any) -> Any:
    kinds, parameters = inspect.Parameter, family._parameters
    listed = [
        kinds(
            name,
            kinds.KEYWORD_ONLY if m.kw_only else kinds.POSITIONAL_OR_KEYWORD,
            default=m.default,
        )
        for name, m in sorted(parameters.items(), key=lambda item: item[1].kw_only)
    ]
    try:
        form = inspect.Signature([kinds("self", kinds.POSITIONAL_ONLY), *listed])
    except ValueError:
        raise TypeError(
            f"{family.__name__}: a parameter with no default follows one with a default:"
            " reorder them, or set kw_only"
        ) from None
    bare = inspect.Signature([p.replace(default=REQUIRED) for p in form.parameters.values()])
    pairs, scope = "".join(f"{name!r}: {name}, " for name in parameters), {"__name__": __name__}
    # A subclass with more parameters may pass them through this constructor.
    exec(f"def __init__{str(bare)[:-1]}, **more): self._initialize({{{pairs}**more}})", scope)
    written: Any = scope.pop("__init__")
    defaults = [p for p in listed if p.default is not REQUIRED]
    written.__defaults__ = tuple(p.default for p in defaults if p.kind is not kinds.KEYWORD_ONLY)
    written.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is kinds.KEYWORD_ONLY}
    written.__signature__, written.__qualname__ = form, f"{family.__qualname__}.__init__"
    written.is_written = True
    return written


def supply_constructor(family: Any, own: dict[str, BaseParameter[Any, Any]]) -> None:
    """Generate ``__init__``, unless the class defines or inherits one that covers `own`."""
    inherited = getattr(super(family, family), "_parameters", {})
    changes = own or ("kernels" in vars(family) and not inherited)
    serves = not getattr(family.__init__, "is_written", False) and own.keys() <= inherited.keys()
    if changes and not serves and "__init__" not in vars(family):
        family.__init__ = _write_constructor(family)


class Argument:
    """A placeholder for tracing a constructor. Any use of it but forwarding raises."""

    def __init__(self, name: str) -> None:
        self.name = name

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __ne__ = __format__ = __repr__ = _refuse


@cached
def wiring(family: Any) -> dict[str, Any] | None:
    """Return what a class's constructor gives each parameter: an `Argument`, or a constant.

    Return None if the constructor does more than forward its arguments, since compiled code cannot
    reproduce that. It counts as forwarding if its bytecode names only its base classes and their
    constructors, and it runs without error on `Argument` placeholders.
    """
    harmless = {"super", "__init__", *[base.__name__ for base in family.__mro__]}
    for base in family.__mro__[:-1]:
        written = vars(base).get("__init__")
        if "__new__" in vars(base):
            return None
        if written and not getattr(written, "is_written", False):
            code = getattr(written, "__code__", None)
            if not code or code.co_exceptiontable or set(code.co_freevars) - {"__class__"}:
                return None
            if set(code.co_names) - harmless or any(map(inspect.iscode, code.co_consts)):
                return None
    probe = object.__new__(family)
    arrived: dict[str, Any] = {}
    vars(probe)["_initialize"] = arrived.update
    try:
        probe.__init__(**{name: Argument(name) for name in arguments(family)})
    except TypeError:
        return None
    return {
        name: arrived.get(name, parameter.default) for name, parameter in family._parameters.items()
    }


def passes_on(family: Any) -> bool:
    """Tell whether a class's constructor only passes each parameter on under its own name."""
    found = wiring(family)
    return found is not None and all(getattr(v, "name", None) == k for k, v in found.items())
