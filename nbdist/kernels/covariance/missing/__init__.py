"""Fill the holes in a tile of rows, a row at a time, for each structure. `holes` drives this.

With P the precision, m the missing entries and ``g = P (x - loc)`` for an x that has `loc` there,
the conditional mean is ``loc_m - P_mm^-1 g_m``, the conditional covariance is ``P_mm^-1``, and the
observed block's determinant is ``det(S) det(P_mm)``. The `quick` functions use that. Where it
would cancel they leave the row `PENDING`, and the `careful` ones factor its observed block.
"""
