"""Take the tides out of a long record of sea level, and draw its spectrum before and after.

The record is simulated: four tidal constituents, weather, and noise, every minute for two years.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import scipy.signal
from matplotlib.figure import Figure

import daskheat as dh

MINUTES_A_DAY = 1440
DAYS = 730
CHUNK = 10 * MINUTES_A_DAY
#: The periods in hours, and amplitudes in metres, of M2, S2, K1 and O1.
TIDES = (12.4206, 1.0), (12.0, 0.4), (23.9345, 0.3), (25.8193, 0.2)
# The filter spans 15 days, which is longer than a chunk, and passes periods above two days.
TAPS, CUTOFF = 15 * MINUTES_A_DAY + 1, 0.5
TOLERANCE = 1e-12


def simulate() -> da.Array:
    hours = da.arange(DAYS * MINUTES_A_DAY, chunks=CHUNK) / 60
    shocks, noise = da.random.default_rng(0).standard_normal((2, len(hours)), chunks=(1, CHUNK))
    weather = dh.rolling_exp(shocks, "sum", 0, alpha=1 / (3 * MINUTES_A_DAY)) / 300
    return weather + noise / 50 + sum(a * da.cos(2 * np.pi * hours / t) for t, a in TIDES)


def amplitudes(record: da.Array) -> da.Array:
    taper = da.from_array(np.hanning(len(record)), record.chunks)
    return 4 * abs(dh.fft.rfft(record * taper, norm="forward"))


def draw(records: Sequence[np.ndarray], spectra: Sequence[np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(9, 7), layout="constrained")
    above, below = figure.subplots(2)
    month = np.arange(100 * MINUTES_A_DAY, 130 * MINUTES_A_DAY, 10)
    shown = np.arange(1, 4 * DAYS)
    for label, record, spectrum in zip(("measured", "filtered"), records, spectra, strict=True):
        above.plot(month / MINUTES_A_DAY, record[month], label=label, linewidth=1)
        below.semilogy(shown / DAYS, spectrum[shown], linewidth=0.7)
    above.set(title="Sea level", xlabel="day", ylabel="m")
    above.legend()
    below.set(xlabel="cycles a day", ylabel="amplitude, m")
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="filter.png", help="the picture")
    output = parser.parse_args(argv).output

    level = simulate()
    kernel = scipy.signal.firwin(TAPS, CUTOFF, fs=MINUTES_A_DAY)
    smooth = dh.convolve(level, kernel, boundary="mirror")
    print(f"{len(level):,} values in {level.npartitions} chunks, and a filter of {TAPS:,} taps")
    records, spectra = dask.compute((level, smooth), (amplitudes(level), amplitudes(smooth)))

    padded = np.pad(records[0], TAPS // 2, "reflect")
    error = np.abs(records[1] - scipy.signal.fftconvolve(padded, kernel, "valid")).max()
    tide = spectra[0][DAYS // 2 :].argmax() + DAYS // 2
    kept = spectra[1][tide] / spectra[0][tide]
    print(f"the tide of {24 * DAYS / tide:.2f} hours keeps {kept:.0e} of its size")
    passed = error < TOLERANCE
    print(f"{'passed' if passed else 'FAILED'}: differs from SciPy's by {error:.1e}")
    draw(records, spectra, output)
    print(f"wrote {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
