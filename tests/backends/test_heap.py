"""Kernels reuse the memory of their temporaries under the settings of Dask's workers."""

import os
import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, dask.array as da, daskheat as dh
for _ in range(2):  # The first run also imports modules.
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    {}.compute(scheduler="threads")
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's allocator")
@pytest.mark.parametrize(
    "job",
    [
        # Three fresh blocks of 128 pages in each step would make 76,800.
        "dh.stencil(lambda u: (u + 1) * (u + 2) * 0, da.zeros((256, 256)), 1, 0, steps=200)",
        # Fresh scratch of 64 pages for each row would make 16,384.
        "dh.fft.fft(da.zeros((256, 2**14), dtype=complex))[0, 0]",
    ],
    ids=["stencil", "fft"],
)
def test_temporaries_cost_few_page_faults(job):
    environment = {**os.environ, "MALLOC_TRIM_THRESHOLD_": "65536"}
    faults = subprocess.check_output([sys.executable, "-c", FAULTS.format(job)], env=environment)
    assert int(faults) < 10_000
