"""The probability of a box under a normal, a t or one of their skew relatives.

The method is Genz's (1992) separation of variables with Botev's (2017) minimax exponential tilting,
integrated by randomised quasi-Monte Carlo. A call goes through the modules in this order:

``family``
    writes the box as linear ``constraints`` on a spherical normal or t vector.
``estimate``
    normalises them, and splits a normal's into independent blocks.
``reordering``
    brings a block into triangular form, the *plan*, in which each variable has an interval that
    depends only on the variables before it.
``exact``
    integrates a plan with one variable, or two of a normal.
``selection``
    chooses an estimator for any other plan: tilting, tilting with the ``common_factor`` drawn
    first, or for a probability near 1 the ``union`` of the half-spaces outside the box.
``proposal``
    fits the importance density: the ``tilting`` of each variable, and the law of a t's scale.
``rqmc``
    averages the importance ``weights`` at the points of ``sobol`` until the error is small enough.
``accuracy``
    says what happens if it is not.

The truncated multivariate normal uses the same plan and weights for its draws and its ``moments``.

Each stage is `deferred`, so it is compiled once for all families, and only if some box reaches it.
Loops are kept in kernels that do not allocate, which compile faster as they count no references.
"""
