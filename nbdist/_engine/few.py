"""Spare a short row of points the planning in `apply`, which takes longer than their work."""

import math
from typing import Any

import numpy as np

from nbdist._engine.apply import row_loop
from nbdist._engine.formula import Formula, Role


class FewPoints:
    """A formula with clean `fields` that all points share, ready to run.

    It gives what `apply` would for up to `most` points of at most `SMALL_POINT` numbers. Every
    output has the dtype `result`.
    """

    def __init__(
        self,
        formula: Formula,
        fields: list[Any],
        work: int,
        event_shape: tuple[int, ...],
        dtype: np.dtype[Any],
        result: np.dtype[Any],
    ) -> None:
        size, outputs = math.prod(event_shape), [s for s in formula.slots if s.is_output]
        self.loop, self.most = row_loop(formula, size, dtype, (result,) * len(outputs))
        self.fields, self.scratch = [f[None, None] for f in fields], [work * size] * bool(work)
        self.arguments = sum(not slot.is_returned for slot in outputs)
        self.event_shape, self.sums = event_shape[: outputs[0].rank], outputs[0].role is Role.ADD
        self.result = result

    def run(self, lead: Any, count: int, outs: list[Any]) -> None:
        """Run on points, or a stream. `lead` and `outs` have two batch axes."""
        split = self.arguments
        grid = (lead, *self.fields, *outs[:split], *self.scratch, *outs[split:])
        self.loop(0, 1, 1, count, self.most, grid)

    def __call__(self, lead: Any, shape: tuple[int, ...]) -> Any:
        """Return the one output, for a batch `shape` of () or (count,)."""
        out = np.zeros((() if self.sums else shape) + self.event_shape, self.result)
        grid = out[None] if shape and not self.sums else out[None, None]
        self.run(lead, shape[0] if shape else 1, [grid])
        return out if out.ndim else out[()]
