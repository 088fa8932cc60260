"""An SVG of two axes of a tiling.

Lines and text take the page's text colour, and fills are translucent, so any theme suits them.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from html import escape
from itertools import product
from typing import NamedTuple, Self

from daskheat.indexing.cuts import ceil_div, edges
from daskheat.indexing.device_grid import locate_balanced

#: The most tiles that are drawn along an axis.
MOST_TILES = 40
# Hues a golden angle apart: owners with near numbers differ most.
_FIRST_HUE, _HUE_STEP = 36, 137
# Lengths are in pixels.
_LONG_SIDE, _SHORTEST_SIDE = 240, 28
_CHARACTER_WIDTH, _LINE_HEIGHT = 7, 14
_MARGIN, _LABEL_ROOM = 12, 18
_THIN = 'stroke="currentColor" stroke-opacity="0.45" stroke-width="0.6"'
_BOLD = 'stroke="currentColor" stroke-width="1.5"'


def as_text(value: object, longest: int = 120) -> str:
    """Return ``value`` as markup that shows it, cut short if it is long.

    >>> as_text("<b>bold", 4)
    '&lt;b&gt;…'
    """
    text = str(value)
    return escape(text if len(text) <= longest else text[: longest - 1] + "…")


def _fill(number: int) -> str:
    hue = (_FIRST_HUE + number * _HUE_STEP) % 360
    return f'fill="hsl({hue},75%,52%)" fill-opacity="0.5"'


class Run(NamedTuple):
    """The cells from ``start`` to ``stop``, which begin with tile number ``tile``."""

    tile: int
    start: int
    stop: int


@dataclass(frozen=True)
class Axis:
    """Tiles are found by the cells they hold, so that they need never be listed."""

    length: int
    count: int
    tile_at: Callable[[int], Run]
    name: str = ""

    @classmethod
    def of_sizes(cls, sizes: Sequence[int], name: str = "") -> Self:
        """Return the axis whose tiles have these sizes."""
        bounds = edges(sizes)

        def tile_at(cell: int) -> Run:
            tile = bisect_right(bounds, cell) - 1
            return Run(tile, bounds[tile], bounds[tile + 1])

        return cls(bounds[-1], len(sizes), tile_at, name)

    @classmethod
    def of_partitions(cls, length: int, parts: int, blocks: int) -> Self:
        """Return the axis of ``parts`` balanced partitions, each of ``blocks`` balanced tiles."""

        def tile_at(cell: int) -> Run:
            part, inside, side = locate_balanced(length, parts, cell)
            block, offset, size = locate_balanced(side, blocks, inside)
            return Run(part * blocks + block, cell - offset, cell - offset + size)

        return cls(length, parts * blocks, tile_at)

    def runs(self) -> list[Run]:
        """Return the tiles that are not empty, joined where there are more than `MOST_TILES`.

        >>> Axis.of_sizes((2, 0, 3)).runs()
        [Run(tile=0, start=0, stop=2), Run(tile=2, start=2, stop=5)]
        """
        stride = ceil_div(self.length, MOST_TILES) if self.count > MOST_TILES else 0
        firsts, cell = [], 0
        while cell < self.length:
            firsts.append(self.tile_at(cell))
            cell = max(firsts[-1].stop, cell + stride)
        bounds = [*(first.start for first in firsts), self.length]
        return [first._replace(stop=stop) for first, stop in zip(firsts, bounds[1:], strict=True)]


class Picture:
    """Rows run down and columns across. A single axis is a strip of columns.

    Of more than two axes, ``keep`` and those with most tiles are shown, at cell 0 of the rest.
    Each method paints over the earlier ones.
    """

    def __init__(self, axes: Sequence[Axis], keep: int | None = None) -> None:
        self._axes = axes
        ranked = sorted(range(len(axes)), key=lambda a: (a != keep, -axes[a].count))
        self._shown = sorted(ranked[:2])
        self._blank = not axes or not all(axis.length for axis in axes)
        plane = [] if self._blank else [axes[a] for a in self._shown]
        self._rows, self._columns = ([Axis.of_sizes((1,))] * 2 + plane)[-2:]
        self._height, self._width = self._sides()
        self._shapes: list[str] = []
        self._notes: list[str] = []

    def tiles(self, owner: Callable[[list[int]], int] | None = None, noun: str = "") -> None:
        """Draw the tiles, coloured and numbered by ``owner`` of each one's index, if given."""
        if self._blank:
            return
        index = [axis.tile_at(0).tile for axis in self._axes]
        for row, column in product(self._rows.runs(), self._columns.runs()):
            for axis, run in zip(reversed(self._shown), (column, row), strict=False):
                index[axis] = run.tile
            x, y, width, height = self._box(row, column)
            number = owner(index) if owner else 0
            self._shapes.append(
                f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" '
                f"{_fill(number)} {_THIN}/>"
            )
            fits = height >= _LINE_HEIGHT and width >= _CHARACTER_WIDTH * len(str(number)) + 6
            if owner and fits:
                self._shapes.append(_text(str(number), x + width / 2, y + height / 2))
        if owner:
            self._notes.append(f"colour: {noun}")

    def diagonal(self) -> None:
        """Outline the tiles that the diagonal crosses."""
        for row, column in product(self._rows.runs(), self._columns.runs()):
            if max(row.start, column.start) < min(row.stop, column.stop):
                self._path(self._outline(row, column), f'class="diagonal" fill="none" {_BOLD}')
        self._notes.append("outlined: the diagonal")

    def upper_triangle(self, name: str) -> None:
        """Set off what lies on and above the diagonal."""
        k = min(self._rows.length, self._columns.length)
        x, y, right = self._x(k), self._y(k), self._width
        self._path(f"M0 0L{x:.1f} {y:.1f}H{right:.1f}V0Z", f"{_fill(4)} {_BOLD}")
        if y >= 30:
            self._shapes.append(_text(as_text(name), right - x / 3, y / 3))
        self._notes.append(f"outlined: {name}")

    def lower_triangle(self, name: str) -> None:
        """Set off what lies on and below the diagonal of a square."""
        right, bottom = self._width, self._height
        self._path(f"M0 0L{right:.1f} {bottom:.1f}H0Z", f"{_fill(2)} {_BOLD}")
        self._shapes.append(_text(as_text(name), right / 3, 2 * bottom / 3))
        self._notes.append(f"outlined: {name}")

    def padding(self, depths: Sequence[int]) -> None:
        """Shade the ghost cells of the middle tile."""
        down, across = [0, 0, *(depths[a] for a in self._shown)][-2:]
        if not down and not across:
            return
        row, column = (axis.tile_at((axis.length - 1) // 2) for axis in (self._rows, self._columns))
        # Wide enough to see, and never beyond the margin.
        dx = min(max(self._x(min(across, self._columns.length)), 3), _MARGIN - 1) if across else 0
        dy = min(max(self._y(min(down, self._rows.length)), 3), _MARGIN - 1) if down else 0
        self._path(
            self._outline(row, column, dx, dy) + self._outline(row, column),
            'class="padding" fill="currentColor" fill-opacity="0.55" fill-rule="evenodd"',
        )
        self._notes.append("shaded: one block's padding")

    def html(self) -> str:
        """Return the SVG with its caption; nothing where there is no cell or no axis."""
        if self._blank:
            return ""
        notes = list(self._notes)
        if len(self._axes) > 2:
            notes.append("axes {} and {} of {}".format(*self._shown, len(self._axes)))
        if max(self._rows.count, self._columns.count) > MOST_TILES:
            notes.append("not every cut is drawn")
        labels = [_text(_title(self._columns, self._width), 0.5 * self._width, self._height + 20)]
        if len(self._axes) > 1:
            title = _text(_title(self._rows, self._height), -0.5 * self._height, self._width + 20)
            labels.append(f'<g transform="rotate(-90)">{title}</g>')
        width, height = (round(n) + 2 * _MARGIN + _LABEL_ROOM for n in (self._width, self._height))
        return (
            f'<svg width="{width}" height="{height}" role="img" aria-label="The tiles" '
            f'viewBox="{-_MARGIN} {-_MARGIN} {width} {height}" font-size="11" '
            'text-anchor="middle" style="max-width: none; overflow: visible">'
            f"{''.join(self._shapes + labels)}</svg>"
            f'<div style="font-size: 11px; max-width: 290px; padding-left: {_MARGIN}px">'
            f"{as_text('; '.join(notes), 200)}</div>"
        )

    def _sides(self) -> tuple[float, float]:
        if len(self._axes) == 1:
            return _SHORTEST_SIDE, _LONG_SIDE
        longest = max(self._rows.length, self._columns.length)
        # The square root draws a thin matrix wider than it is, so that its cuts can be told apart.
        height, width = (
            max(_LONG_SIDE * (axis.length / longest) ** 0.5, 2 * _SHORTEST_SIDE)
            for axis in (self._rows, self._columns)
        )
        return height, width

    def _x(self, column: int) -> float:
        return column / self._columns.length * self._width

    def _y(self, row: int) -> float:
        return row / self._rows.length * self._height

    def _box(self, row: Run, column: Run) -> tuple[float, float, float, float]:
        x, y = self._x(column.start), self._y(row.start)
        return x, y, self._x(column.stop) - x, self._y(row.stop) - y

    def _outline(self, row: Run, column: Run, dx: float = 0, dy: float = 0) -> str:
        x, y, width, height = self._box(row, column)
        return (
            f"M{x - dx:.1f} {y - dy:.1f}H{x + width + dx:.1f}V{y + height + dy:.1f}H{x - dx:.1f}Z"
        )

    def _path(self, outline: str, style: str) -> None:
        self._shapes.append(f'<path d="{outline}" {style}/>')


def _title(axis: Axis, side: float) -> str:
    length = f"{axis.length:,}" if axis.length < 10**9 else f"{Decimal(axis.length):.1e}"
    name = as_text(axis.name, max(4, int(side / _CHARACTER_WIDTH) - len(length)))
    return f"{name}: {length}" if name else length


def _text(markup: str, x: float, y: float) -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" fill="currentColor">{markup}</text>'
