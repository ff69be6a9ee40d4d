"""What the multivariate skew normals and the skew-t share."""

from typing import Any

import numpy as np

from nbdist._core.covariance import packing
from nbdist._core.covariance.maps import length
from nbdist._engine.apply import apply
from nbdist._engine.arrays import F64, Floats
from nbdist._engine.labelled import labelled
from nbdist._jit.loops.formula import VECTOR, Role, Slot
from nbdist.distributions.multivariate._closure import Closed, Image
from nbdist.kernels import multivariate_extended_skew_normal as extended
from nbdist.kernels.box.family import whitened_skew

_TO_MESN = VECTOR, Slot(Role.WRITE, 1), Slot(Role.WRITE, 2)


def outer(v: Floats) -> Floats:
    """Return each vector's product with its transpose."""
    return v[..., :, None] * v[..., None, :]


class SkewElliptical(Closed):
    """A symmetric vector, plus a fixed vector times a variable U that is bounded on one side."""

    def _column(self, name: str) -> Floats:
        """Return a scalar field, shaped to broadcast against vectors."""
        return self._float64(name)[..., None]

    def _coordinates(self) -> tuple[Floats, Floats]:
        """Return each coordinate's multiple of U, and its normal part's standard deviation."""
        raise NotImplementedError

    def _azzalini(self) -> tuple[Floats, Floats]:
        """Return xi and Omega."""
        raise NotImplementedError

    def _in_azzalinis_form(self, last: str) -> list[Floats]:
        """Return xi, Omega, alpha and one more field."""
        xi, Omega = self._azzalini()
        alpha = np.sqrt(np.diagonal(Omega, axis1=-2, axis2=-1)) * self._field("slope")
        values = zip((xi, Omega, alpha, self._field(last)), ("d", "dd", "d", ""), strict=True)
        return [
            labelled(self._as_result(value, self.event_shape * len(axes)), self._labels, axes)
            for value, axes in values
        ]


class Whitened(SkewElliptical):
    """A law whose `alpha` acts on points that are whitened by the scale's Cholesky factor."""

    _box_constraints = whitened_skew

    def _loading(self) -> Floats:
        return self._factored.colorize(self._float64("alpha") / self._column("stretch"))

    def _split(self) -> tuple[Floats, Floats]:
        """Return the multiple of U, and the Cholesky factor of the normal part's covariance."""
        batch, d = self._batch_of(("alpha", "scale")), self.event_shape[0]
        loading, root = np.empty((*batch, d)), np.empty((*batch, d, d))
        formula = packing.formula(self._factored.form.unpack, extended.to_mesn, *_TO_MESN)
        apply(formula, [self._field("scale"), self._field("alpha"), loading, root], batch, F64)
        return loading, root

    def _coordinates(self) -> tuple[Floats, Floats]:
        if not self._factored.is_diagonal:
            loading, root = self._split()
            return loading, length(root)
        # The normal part's fraction is the length of (1, alpha) less that entry, over its length.
        alpha = self._float64("alpha")
        before, after = (
            np.hypot.accumulate(np.insert(side[..., :-1], 0, first, -1), -1)
            for side, first in ((alpha, 1.0), (alpha[..., ::-1], 0.0))
        )
        fraction = np.hypot(before, after[..., ::-1]) / self._column("stretch")
        return self._loading(), np.sqrt(self._factored.variances) * fraction

    def _margins(self) -> tuple[Floats, Floats, Floats]:
        """Return each coordinate's own `alpha`, `loc` and `scale`."""
        loading, noise = self._coordinates()
        return loading / noise, self._float64("loc"), np.hypot(loading, noise)

    def _azzalini(self) -> tuple[Floats, Floats]:
        return self._float64("loc"), self._factored.matrix

    def _mapped(self, image: Image) -> dict[str, Any]:
        # The alpha of the dropped coordinates becomes noise in Phi's argument.
        kept, dropped = np.split(image.rotate(self._float64("alpha")), [image.cov.dimension], -1)
        return {"alpha": kept / length(dropped, 1.0)[..., None]}
