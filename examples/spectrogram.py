"""Draw the spectrogram of a noisy chirp with map_windows, filter it with fold, and check both."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import dask.array as da
import numpy as np
from matplotlib.figure import Figure
from scipy import signal

import daskheat as dh

RATE = 8_000  # Samples a second.
SECONDS = 30
SIZE, STEP = 512, 128
CUTOFF = 1_000  # Hertz.
TOLERANCE = 1e-12


def recording() -> da.Array:
    """A rising chirp and a warbling tone in noise, in chunks that the windows straddle."""
    t = da.arange(RATE * SECONDS, chunks=25_000) / RATE
    chirp = da.sin(2 * np.pi * (100 * t + 60 * t**2))
    warble = da.sin(2 * np.pi * 2_000 * t + 1_500 * da.sin(2 * np.pi * t / 5))
    noise = da.random.default_rng(0).normal(scale=0.2, size=t.shape, chunks=t.chunks)
    return chirp + 0.5 * warble + noise


def power_density(batch: np.ndarray, taper: np.ndarray) -> np.ndarray:
    """Map windows ``(batch, SIZE)`` to one-sided spectra ``(batch, SIZE // 2 + 1)``."""
    batch -= batch.mean(axis=1, keepdims=True)  # A batch is a copy, so this is safe.
    power = np.abs(np.fft.rfft(batch * taper)) ** 2 / (RATE * np.sum(taper**2))
    power[:, 1:-1] *= 2  # These stand for the negative frequencies too.
    return power


def low_pass(x: da.Array, stft: signal.ShortTimeFFT) -> da.Array:
    """Transform, drop the high frequencies, and transform back by weighted overlap-add."""

    def filtered(batch: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.fft.rfft(batch * stft.win) * (stft.f < CUTOFF))

    frames = dh.map_windows(filtered, x, 0, SIZE, STEP)
    return dh.fold(frames, 0, STEP, length=len(x), weights=stft.dual_win, chunks=x.chunks)


def draw(power: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    times = (SIZE / 2 + STEP * np.arange(len(power))) / RATE
    mesh = axes.pcolormesh(times, np.fft.rfftfreq(SIZE, 1 / RATE), 10 * np.log10(power.T), vmin=-60)
    axes.set(title="A chirp and a warble in noise", xlabel="time (s)", ylabel="frequency (Hz)")
    figure.colorbar(mesh, label="power density (dB/Hz)")
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="spectrogram.png", help="the picture")
    output = parser.parse_args(argv).output

    x = recording()
    taper = signal.get_window("hann", SIZE)
    power = dh.map_windows(power_density, x, 0, SIZE, STEP, taper=taper).compute()
    print(f"{len(x):,} samples in {x.npartitions} chunks give {len(power):,} spectra")

    *_, expected = signal.spectrogram(x.compute(), RATE, taper, noverlap=SIZE - STEP)
    error = np.abs(power - expected.T).max() / expected.max()

    stft = signal.ShortTimeFFT(taper, STEP, RATE)
    low = stft.istft(stft.stft(x.compute()) * (stft.f < CUTOFF)[:, None], k1=len(x))
    # SciPy also has windows that reach past the ends.
    filter_error = np.abs(low_pass(x, stft).compute() - low)[SIZE:-SIZE].max()
    passed = max(error, filter_error) < TOLERANCE
    print(
        f"{'passed' if passed else 'FAILED'}: differs from SciPy's by {error:.1e} of the peak, "
        f"and the filtered signal by {filter_error:.1e}"
    )
    draw(power, output)
    print(f"wrote {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
