"""What nvidia-smi says of this machine's GPUs. As a script, it prints the CUDA version to install.

It runs before anything is installed, so it needs only the standard library.
"""

import re
import subprocess
import sys
from typing import NamedTuple

_QUERY = "--query-gpu=name,driver_version,memory.total,compute_cap"
_LINE = re.compile(r"^(.+), (\d[\d.]*), (.+), (\d+\.\d+)\s*$", re.MULTILINE)
_CUDA_12_DRIVER, _CUDA_13_DRIVER = 525, 580
_CUDA_13_CAPABILITY = 7.5


class Card(NamedTuple):
    name: str
    driver: str
    memory: str
    capability: float


def find_cards() -> list[Card]:
    """Return the machine's GPUs, or exit with the reason that there are none."""
    try:
        done = subprocess.run(
            ["nvidia-smi", _QUERY, "--format=csv,noheader"], capture_output=True, text=True
        )
    except OSError:
        said = "is not installed"
    else:
        if found := _LINE.findall(done.stdout):
            return [Card(*fields[:3], float(fields[3])) for fields in found]
        said = f"says: {(done.stdout + done.stderr).strip() or 'nothing'}"
    sys.exit(
        f"No NVIDIA GPU was found: nvidia-smi {said}\n"
        'On a cluster, run this on a GPU node. Without a GPU, make bench ARGS="launches" counts '
        "what the GPU path would launch."
    )


def cuda_version(cards: list[Card]) -> int:
    """Return the newest major version of CUDA that the driver and every card support."""
    driver = int(cards[0].driver.partition(".")[0])
    if driver < _CUDA_12_DRIVER:
        sys.exit(f"CuPy needs driver {_CUDA_12_DRIVER} or later, and this is {cards[0].driver}")
    recent = all(card.capability >= _CUDA_13_CAPABILITY for card in cards)
    return 13 if driver >= _CUDA_13_DRIVER and recent else 12


if __name__ == "__main__":
    print(cuda_version(find_cards()))
