"""A classic array as an expression of Dask's query-planning mode."""

from typing import Any

from dask.array._array_expr._expr import ArrayExpr


class FromClassic(ArrayExpr):
    """The graph of a classic array, under its own keys, so that sibling results share tasks."""

    _parameters = ["graph", "meta", "chunks", "label"]  # noqa: RUF012

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing. Dask caches expressions without an ``__init__`` by name.

        It would then return the lazy array in place of the persisted one of the same name.
        """

    @property
    def _name(self) -> str:
        return str(self.operand("label"))

    @property
    def _meta(self) -> Any:
        return self.operand("meta")

    def _layer(self) -> dict[Any, Any]:
        return dict(self.operand("graph"))
