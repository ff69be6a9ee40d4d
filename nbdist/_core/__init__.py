"""The base classes, and the code that connects a family's parameters to its kernels.

Start with `distribution`, which has the public methods. From Python, ``dist.logpdf(x)`` goes to
`calls.run`. That gets a generated wrapper of the family's kernel from `binding.bind`, and runs it
over the array with `nbdist._engine`. Under ``@njit``, `nbdist._jit.classes` uses the same wrapper.

| Term | Meaning | Module |
|---|---|---|
| family | a distribution class | `family` |
| part | a parameter that is a distribution, such as a mixture's components | `parts` |
| form | how a matrix was given: as a covariance, a precision, a factor... | `covariance` |
| kind | a family and its compile-time choices, such as each matrix's form | `kinds` |
| field | a value passed to kernels: a parameter, or a constant derived from some | `kinds` |
| binding | a method's generated wrapper, with a description of its arguments | `binding` |
| layout | the shapes and dtypes of a distribution's parameters | `layout` |
| plan | the cached setup for calls with the same shapes and dtypes | `calls` |
| fault | an error code, which compiled code records for an invalid parameter | `kinds` |
| move | a permutation that restores the user's order of labels | `ordering` |

The *rank* of a point or an operand is its number of event axes, not a matrix rank. `parameters` has
what a class may declare, and `declaration` the names that its kernels may have. `validation`
checks both, and `wiring` generates the constructor.
"""
