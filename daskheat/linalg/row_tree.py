"""QR of a tall matrix whose row chunks have unknown sizes: one panel, a leaf for each chunk."""

import dask.array as da
from dask.task_spec import Task, TaskRef

from daskheat.graph import Graph, meta_like
from daskheat.kernels.row_tree import expand, factor_blocks, r_of, share_of
from daskheat.layouts.cuts import spans
from daskheat.layouts.qr_plan import cut_evenly, tree_arity
from daskheat.linalg.operands import element_budget, working_dtype
from daskheat.linalg.streaming import whole_rows


class RowTree:
    """The factorization, with ``R`` as one chunk and Q implicit."""

    def __init__(self, a: da.Array) -> None:
        dtype, n = working_dtype(a), a.shape[1]
        arity = tree_arity(n, element_budget(dtype, a))
        graph = Graph([a], "qr-rows", arity)
        groups: list[list[Task | TaskRef]] = [[rows] for rows in whole_rows([a], dtype)]
        #: For each level above the leaves, the children of each of its nodes.
        self._levels: list[list[range]] = []
        #: For each level, the number of its first node.
        self._firsts = [0]
        while True:
            triangles = []
            for i, blocks in enumerate(groups, start=self._firsts[-1]):
                node = graph.add("qr-panel", (i,), factor_blocks, len(groups) == 1, *blocks)
                triangles.append(graph.add("qr-triangle", (i,), r_of, TaskRef(node)))
            if len(groups) == 1:
                break
            self._firsts.append(self._firsts[-1] + len(groups))
            self._levels.append(spans(cut_evenly(len(groups), arity)))
            groups = [[TaskRef(triangles[i]) for i in group] for group in self._levels[-1]]
        graph.alias("qr-r", (0, 0), triangles[0])
        self._nodes = graph.objects("qr-panel", self._firsts[-1] + 1)
        self.R = graph.array("qr-r", [(n,), (n,)], meta_like(a, dtype))
        self._row_chunks = a.chunks[0]

    def multiply(self, top: da.Array | None = None) -> da.Array:
        """Return the reduced Q, or Q times the one chunk of ``top``, in the matrix's row chunks."""
        graph = Graph([self._nodes] if top is None else [self._nodes, top], "qr-q")
        tops = [None if top is None else TaskRef((top.name, 0, 0))]
        for depth, level in reversed(list(enumerate(self._levels, start=1))):
            shares = []
            for i, (children, given) in enumerate(zip(level, tops, strict=True)):
                node = TaskRef((self._nodes.name, self._firsts[depth] + i))
                rows = TaskRef(graph.add("qr-form-q", (depth, i), expand, node, given))
                for place, child in enumerate(children):
                    shares.append(graph.add("qr-cut", (depth, child), share_of, node, rows, place))
            tops = list(map(TaskRef, shares))
        for i, given in enumerate(tops):
            graph.add("qr-q", (i, 0), expand, TaskRef((self._nodes.name, i)), given)
        width = (self.R if top is None else top).shape[1]
        return graph.array("qr-q", [self._row_chunks, (width,)], meta_like(self.R))
