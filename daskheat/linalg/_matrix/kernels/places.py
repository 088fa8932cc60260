"""Saying which matrix of a batch an error is about."""

from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk


class Place(NamedTuple):
    """Where a task's matrices lie: the user's batch shape, and the index of the first of them."""

    batch: tuple[int, ...]
    origin: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], origin: tuple[int, ...] = ()) -> "Place":
        """Return the place in an array of ``shape``; ``origin`` may have further axes in front."""
        return cls(shape[:-2], origin if len(shape) > 2 else ())

    def name(self, faulty: Chunk | None = None) -> str:
        """Return ``"a"``, or ``"a[2, 0]"``: the first matrix of the task that is ``faulty``."""
        if not self.batch:
            return "a"
        index = np.array(self.origin[-len(self.batch) :])
        if faulty is not None and faulty.ndim:
            index += np.unravel_index(int(faulty.argmax()), faulty.shape)[-len(self.batch) :]
        # An axis of length 1 may have been broadcast.
        return f"a[{', '.join(map(str, index % self.batch))}]"

    def require_finite(self, work: str, finite: Chunk) -> None:
        """Raise for the first matrix that is not ``finite``."""
        if not bool(finite.all()):
            raise np.linalg.LinAlgError(
                f"{work} did not converge: {self.name(~finite)} holds NaN or infinity; replace "
                "those entries first, as with da.where(da.isfinite(a), a, 0), or in a DataArray "
                "with a.where(np.isfinite(a), 0)"
            )


def lstsq_advice(name: str, dtype: np.dtype) -> str:
    """Return the remedy for the singular matrix ``name``."""
    # lstsq's default rcond is for double precision, and would count rounding errors as rank.
    rcond = ", rcond=1e-6" if np.finfo(dtype).bits < 64 else ""
    return f"lstsq({name}, b{rcond}) gives the minimum-norm solution for one vector or matrix b"
