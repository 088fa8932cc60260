"""Variables side by side as one matrix of samples by features, and back."""

import math
from collections.abc import Hashable, Mapping, Sequence

import xarray as xr

from daskheat.core.adapter import Array, concatenate
from daskheat.core.graph import budget_of
from daskheat.core.rechunk import rechunk_exactly
from daskheat.decomposition._stacking import Stacking
from daskheat.indexing.cuts import is_regular, regular, spans
from daskheat.interop.xarray.labels import Variables, over_modes, stacking_of
from daskheat.linalg._matrix.batches import with_chunks

_FEW_CHUNKS, _JOINED_CELLS = 64, 2**21


def _evened(x: Array) -> Array:
    """Return ``x`` in chunks that Zarr takes. A file for each year gives ragged ones."""
    even = (sizes if is_regular(sizes) else regular(sum(sizes), max(sizes)) for sizes in x.chunks)
    return rechunk_exactly(x, tuple(even), "tasks")


def _thickened(array: xr.DataArray, samples: Sequence[Hashable]) -> xr.DataArray:
    """Join small chunks of samples, as ``groupby`` leaves them; each would cost ten tasks."""
    variable = array.variable
    most = min(_JOINED_CELLS, budget_of(array.dtype).cells)
    for dim in samples if variable.chunks else ():
        sizes, cells = variable.chunksizes[dim], math.prod(map(max, variable.chunks or ()))
        if len(sizes) > _FEW_CHUNKS and (factor := most // cells) > 1:
            variable = variable.chunk({dim: factor * max(sizes)})
    return xr.DataArray(variable)


class SampleMatrix:
    """The ``variables`` with a row for each sample, and their ``features`` one after another.

    Attributes
    ----------
    matrix
        It has no empty chunks.
    """

    def __init__(
        self,
        variables: Variables,
        samples: Sequence[Hashable],
        features: Mapping[Hashable, Sequence[Hashable]],
    ) -> None:
        self._variables, self._samples, self._features = variables, list(samples), features
        self._columns = {
            name: stacking_of(_thickened(array, samples), samples, features[name], "x")
            for name, array in variables.items()
        }
        stacked = (x.stacked for x in self._columns.values())
        rows = [
            Stacking(x.transpose(x.ndim - 1, *range(x.ndim - 1)), len(samples)) for x in stacked
        ]
        self._rows, heights = rows[0], rows[0].stacked.chunks[1]
        self.matrix = concatenate([with_chunks(x.stacked.T, 0, heights) for x in rows], axis=1)

    def by_feature(self, rows: Array, *mode: Hashable) -> Variables:
        """Return each variable's part of a row over all features, or of one for each ``mode``."""
        widths, found = [x.stacked.shape[-1] for x in self._columns.values()], {}
        for (name, array), run in zip(self._variables.items(), spans(widths), strict=True):
            values = _evened(self._columns[name].unstack(rows[..., run.start : run.stop]))
            found[name] = over_modes(values, [*mode, *self._features[name]], array, *mode)
        return found

    def by_sample(self, columns: Array, mode: Hashable) -> xr.DataArray:
        """Return columns over the samples with their dimensions, and then ``mode``."""
        rows = rechunk_exactly(columns.T, ((columns.shape[1],), columns.chunks[0]), "tasks")
        values = _evened(self._rows.unstack(rows))
        values = values.transpose(*range(1, values.ndim), 0)
        return over_modes(
            values, [*self._samples, mode], next(iter(self._variables.values())), mode
        )
