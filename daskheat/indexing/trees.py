"""The reduction tree, and the runs of chunks that many ranges can share."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import TypeVar

from daskheat.indexing.cuts import cut_evenly, spans

Item = TypeVar("Item")


def reduce_tree(
    items: Sequence[Item],
    arity: int,
    combine: Callable[[tuple[int, int], Sequence[Item]], Item],
    leave: int = 1,
) -> Sequence[Item]:
    """Combine neighbours, level by level, until at most ``leave`` items are left.

    ``combine`` gets an index that no other node has, and from two to ``arity`` items.

    >>> reduce_tree("abcde", 2, lambda index, group: f"({''.join(group)})")
    ['(((ab)(cd))e)']
    """
    while len(items) > leave:
        groups = [items[run.start : run.stop] for run in spans(cut_evenly(len(items), arity))]
        items = [combine((len(items), i), x) if len(x) > 1 else x[0] for i, x in enumerate(groups)]
    return items


def tree_ranges(bounds: Sequence[int], cells: range) -> list[range]:
    """Cut ``cells`` into parts of a chunk and aligned runs of ``2**k`` chunks.

    Different ranges thus share their runs. Only a range within one chunk stays whole.

    >>> tree_ranges(range(0, 100, 10), range(15, 85))
    [range(15, 20), range(20, 40), range(40, 80), range(80, 85)]
    """
    parts, start = [], cells.start
    while start < cells.stop:
        chunk, run = bisect_right(bounds, start) - 1, 1
        while start == bounds[chunk] and chunk % (2 * run) == 0 and chunk + 2 * run < len(bounds):
            stop = bounds[chunk + 2 * run]
            if stop > cells.stop or (start, stop) == (cells.start, cells.stop):
                break
            run *= 2
        parts.append(range(start, min(bounds[chunk + run], cells.stop)))
        start = parts[-1].stop
    return parts
