"""Show the manual the constructors that follow from declarations, which are not in the source."""

import inspect

import griffe

import nbdist


class Signatures(griffe.Extension):
    def on_class(self, *, cls, **_):
        family = getattr(nbdist, cls.name, None)
        if "__init__" in cls.members or not getattr(family, "_parameters", None):
            return
        parameters = [
            griffe.Parameter(
                name,
                kind=griffe.ParameterKind[given.kind.name.lower()],
                default=None if given.default is given.empty else repr(given.default),
            )
            for name, given in inspect.signature(family).parameters.items()
        ]
        written = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
        cls.set_member("__init__", written)
