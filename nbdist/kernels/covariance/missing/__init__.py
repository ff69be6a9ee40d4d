"""Rows in which NaN marks a missing value. Families call `observed`.

Let P be the precision, m the missing entries, and ``g = P (x - loc)`` for an x that has `loc` in
those. Then the conditional mean is ``loc_m - P_mm^-1 g_m``, the conditional covariance is
``P_mm^-1``, and the observed block's determinant is ``det(S) det(P_mm)``. With its conditional
means filled in, a row has the distance of its observed entries, so SIMD lanes measure whole rows.

| Module | Holds |
|---|---|
| `observed` | densities, imputations and residuals, from the steps below |
| `tile` | the scratch for a set of rows |
| `fill` | the formulas above, a row at a time |
| `precision` | the entries of P that they need |
| `relations` | their version for a singular matrix |
| `blocks` | the slow way, by the observed block, for rows in which they would cancel |
| `rotations` | the way of a GPU, whose threads cannot allocate |
"""
