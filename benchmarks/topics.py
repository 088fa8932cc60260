"""Which of the benchmarks' rows the manual's performance page shows, and under what names."""

from typing import NamedTuple


class Line(NamedTuple):
    """A line of a table: the first job of ``suite`` whose name holds ``job``.

    ``processes`` is another such job, where the worker processes have one of their own.
    """

    label: str
    suite: str
    job: str
    #: The row, unless it is called "daskheat" or "daskheat, threads".
    row: str = ""
    processes: str = ""


class Topic(NamedTuple):
    """A table and its chart: these ``columns``, or else the ratios to the fastest peer."""

    lines: list[Line]
    columns: tuple[str, ...] = ()


def _qr(label: str, job: str, row: str = "") -> Line:
    return Line(label, "qr", f"{job}, threads", row, "" if row else f"{job}, processes")


def _program(label: str, job: str) -> Line:
    return Line(label, "accelerate", f"{job}, threads", "", f"{job}, processes")


TOPICS = {
    "accelerate": Topic(
        [
            _program("da.linalg.svd", "svd"),
            _program("np.linalg.lstsq", "lstsq"),
            _program("dask-ml's PCA, full", "PCA, full"),
            _program("dask-ml's PCA, default", "PCA, default"),
            _program("dask-ml's TruncatedSVD", "TruncatedSVD"),
            _program("xeofs's EOF, full", "xeofs, full"),
            _program("xeofs's EOF, default", "xeofs, default"),
            _program("xarray's polyfit, without gaps", "polyfit"),
        ]
    ),
    "analyses": Topic(
        [
            Line("10 EOFs, 2,000 × 180 × 360 float32, masked", "analyses", "EOFs"),
            Line("trend map, 480 × 180 × 360, 2% gaps", "analyses", "trend"),
            Line("a whole study from Zarr, 480 × 180 × 360", "analyses", "study"),
            Line("PCA, 10 of 1,000,000 × 200", "analyses", "10 components"),
            Line("PCA, all of 1,000,000 × 200", "analyses", "all components"),
        ]
    ),
    "factorizations": Topic(
        [
            Line("Q and R, 400,000 × 128, condition 1e7", "mpi", "1e7"),
            Line("Q and R, 400,000 × 128, condition 1e12", "mpi", "1e12"),
            Line("Q and R, 4,096²", "mpi", "Q and R 4"),
            Line("solve, 6,144²", "mpi", "solve"),
            Line("cholesky, 6,144²", "mpi", "cholesky"),
        ]
    ),
    "qr": Topic(
        [
            _qr("R, 400,000 × 128", "x128, R alone"),
            _qr("the same at condition 1e12", "x128, R alone", "daskheat, condition 1e12"),
            _qr("R, 16,384 × 1,024", "x1024, R alone"),
            _qr("Q and R, 16,384 × 1,024", "x1024, Q and R"),
            _qr("R, 4,096²", "x4096, R alone"),
            _qr("Q and R, 1,024 × 8,192", "x8192, Q and R"),
        ]
    ),
    "solvers": Topic(
        [
            Line("lstsq, 400,000 × 128", "lstsq_svd", "lstsq 400000"),
            Line("lstsq, 480 × 2, 200,000 targets", "lstsq_svd", "chunks of 24x"),
            Line("svd with U, 400,000 × 128", "lstsq_svd", "svd with U"),
            Line("S and Vh alone, 400,000 × 128", "lstsq_svd", "independent"),
            Line("solve, 4,096²", "solve", "solve"),
            Line("the same, by the second attempt", "solve", "solve", "daskheat, second attempt"),
            Line("one more b for a kept LU, 4,096²", "solve", "kept LU"),
            Line("solve_triangular, 4,096², 1,024 columns", "cholesky", "x1024"),
            Line("inv, 2,048²", "solve", "inv 2"),
            Line("inv, a million 3 × 3", "solve", "3x3"),
        ]
    ),
    "spectra": Topic(
        [
            Line("matmul, 4,096², chunks of 256", "products", "of 256"),
            Line("matmul, 4,096², chunks of 1,024", "products", "of 1024"),
            Line("matmul, 4,096², split 1 by split 0", "products", "split 1"),
            Line("gram, 100,000 × 1,000", "products", "gram"),
            Line("svd, leading 20 of 20,000 × 4,000", "spectra", "leading 20"),
            Line("eigh, leading 10 of an RBF kernel, 10,000²", "spectra", "RBF"),
            Line("eigh, 4,096², whole spectrum", "spectra", "eigh"),
            Line("eigh, 4,096², divide", "divide", "eigh"),
            Line("svd, 2,048², divide", "divide", "svd"),
            Line("polar, 2,048², on tiles", "divide", "polar"),
        ]
    ),
    "sparse": Topic(
        [
            Line("PCA, 50 of 100,000 × 10,000 float32, 4% full", "sparse", "4% full"),
            Line("the same in 100 chunks", "sparse", "100 chunks"),
            Line("PCA, 50 of 100,000 × 1,000", "sparse", "features"),
            Line("cg, Poisson on 200³", "sparse", "cg"),
        ]
    ),
    "windows": Topic(
        [
            *(
                Line(f"rolling {op}, 256 of 2²⁴", "rolling", f"{op} over 256")
                for op in ("mean", "std", "median", "max")
            ),
            *(
                Line(f"rolling {op}, 31 of 730 × 180 × 360 float32", "rolling", f"{op} over 31")
                for op in ("std", "median")
            ),
            Line("window std, 256 of 2²⁴, step 16", "windows", "std over"),
            Line("blended CNN, 160³ float32, patches of 32³", "blend", "threads", "", "processes"),
            Line("50 Jacobi steps, 2,048²", "stencil", "50 steps", "", "worker processes"),
        ]
    ),
    "filters": Topic(
        [
            Line("convolve, 65 × 65 on 6,144²", "filters", "kernel"),
            Line("the same, Gaussian", "filters", "separable convolve"),
            Line("the same as a weighted rolling mean", "filters", "separable rolling"),
            Line("fft2, 6,144², real", "filters", "fft2"),
            Line("fft2, 6,144², complex", "filters", "complex"),
            Line("exponential mean of 2²⁴", "filters", "exponential"),
            Line("mean over a span of time, 2²⁴", "filters", "span"),
            Line("rolling correlation, 256 of 2²⁴", "filters", "corr"),
        ]
    ),
    "resplit": Topic(
        [
            Line(f"8,192², {n} parts", "resplit", f"in {n} parts", "", f"in {n} parts")
            for n in (2, 8, 32)
        ]
    ),
    "memory": Topic(
        [
            Line("resplit, 2 GiB, persisted", "spill", "resplit"),
            Line("solve, 2 GiB", "spill", "solve"),
            Line("R, 2 GiB", "spill", "R of 16384"),
            Line("matmul, two of 2 GiB", "spill", "matmul"),
            Line("cholesky, 2 GiB", "spill", "cholesky"),
            Line("svd, leading 20 of 2 GiB", "spill", "leading 20 of"),
            Line("8 stencil steps, 1.9 GiB, persisted", "spill", "stencil"),
        ],
        ("written", "restarts", "seconds"),
    ),
    "launches": Topic(
        [
            *(
                Line(f"{name}, {label}", "launches", job, name)
                for label, job, names in [
                    ("1,024², one chunk", "1024, one", ("solve", "qr", "cholesky", "svd")),
                    ("1,024², tiled", "1024, tiled", ("solve", "qr")),
                    ("65,536 × 128, one chunk", "128, one", ("qr", "lstsq")),
                    ("1,000 of 16 × 16", "matrices", ("solve", "qr")),
                    ("256 of 2²⁰", "window", ("rolling std",)),
                ]
                for name in names
            )
        ],
        ("launches", "syncs", "tasks"),
    ),
    "fibers": Topic(
        [
            Line(f"{name}, 10⁷ entries", "fibers", "10000000 entries", name)
            for name in ("split_uniform", "split_equal", "swizzle_ranks")
        ]
        + [Line("from_yaml, 500,000 entries", "fibers", "from_yaml, 500000 ", "from_yaml")]
    ),
}

_LINES = {line.label: line for topic in TOPICS.values() for line in topic.lines}
#: The README's table.
HEADLINES = [
    *TOPICS["analyses"].lines,
    _LINES["PCA, 50 of 100,000 × 10,000 float32, 4% full"],
    *TOPICS["factorizations"].lines[1:],
    _LINES["matmul, 4,096², chunks of 1,024"],
    _LINES["svd, leading 20 of 20,000 × 4,000"],
    _LINES["eigh, 4,096², whole spectrum"],
    _LINES["one more b for a kept LU, 4,096²"],
    _LINES["inv, a million 3 × 3"],
    _LINES["rolling mean, 256 of 2²⁴"],
    _LINES["rolling median, 31 of 730 × 180 × 360 float32"],
    _LINES["50 Jacobi steps, 2,048²"],
    _LINES["convolve, 65 × 65 on 6,144²"],
    _LINES["fft2, 6,144², real"],
]
