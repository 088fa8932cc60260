"""What the results of the analyses share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import xarray as xr

from daskheat.core.adapter import compute_together, persist_together
from daskheat.interop.xarray.labels import Variables, gathered


def named(array: xr.DataArray, name: str) -> xr.DataArray:
    """Return the array with this name, which is also its label in a plot."""
    return array.rename(name).assign_attrs(long_name=name.replace("_", " "))


def as_member(variables: Variables, name: str, attrs: Mapping[Any, Any]) -> Any:
    """Return a DataArray called ``name``, or for a Dataset's analysis a Dataset."""
    return variables[None].rename(name) if None in variables else gathered(variables, attrs)


def _map_arrays(func: Callable[[xr.DataArray], Any], value: Any) -> Any:
    """Apply ``func`` to the DataArrays in dicts and lists."""
    if isinstance(value, dict):
        return {key: _map_arrays(func, member) for key, member in value.items()}
    if isinstance(value, list):
        return [_map_arrays(func, member) for member in value]
    return func(value) if isinstance(value, xr.DataArray) else value


class Result(ABC):
    """A dataclass of lazy arrays from one analysis. They may lie in dicts and lists."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @abstractmethod
    def _members(self) -> dict[str, Any]:
        """Return what `to_dataset` holds, by name."""

    @abstractmethod
    def plot(self) -> Any:
        """Compute, and return a figure of matplotlib's."""

    def _with_data(self, run: Callable[..., Sequence[Any]], options: dict[str, Any]) -> Self:
        state, arrays = {x.name: getattr(self, x.name) for x in fields(self)}, list[xr.DataArray]()
        _map_arrays(arrays.append, state)
        data = iter(run([x.data for x in arrays], **options))
        return replace(self, **_map_arrays(lambda x: x.copy(deep=False, data=next(data)), state))

    def persist(self, **options: Any) -> Self:
        """Run the analysis once, and keep its results on the workers. Options go to Dask."""
        return self._with_data(persist_together, options)

    def compute(self, **options: Any) -> Self:
        """Run the analysis once, and return its results in memory. Options go to Dask."""
        return self._with_data(compute_together, options)

    def to_dataset(self) -> xr.Dataset:
        """Return the members as one Dataset, which Zarr and netCDF take.

        For a Dataset's analysis, a member's name follows that of its variable: ``sst_coef``.
        xarray cannot write the result if the data has a MultiIndex.
        """
        arrays: dict[str, xr.DataArray] = {}
        for name, member in self._members().items():
            own = member.items() if isinstance(member, xr.Dataset) else [(None, member)]
            arrays |= {name if key is None else f"{key}_{name}": x for key, x in own}
        return gathered(arrays, {})
