"""A small tensor file, and what files hold as plain data."""

from typing import NamedTuple

from daskheat.fibers import Tensor
from daskheat.fibers.files import writer

CLEAN = """\
tensor:
  rank_ids: [M, K]
  shape: [4, 3]
  name: NO
  root:
    - fiber:
        coords: [0, 2]
        payloads:
          - fiber: {coords: [1], payloads: [0.001]}
          - fiber: {coords: [0, 2], payloads: [5, 6]}
"""


class Contents(NamedTuple):
    rank_ids: list
    shape: list | None
    name: str
    default: object
    items: list


def write(path, contents):
    """Write any sorted items, even those that equal the default."""
    header = contents._asdict()
    writer.write(path, header, header.pop("items"))


def read(path):
    t = Tensor.from_yaml(path)
    return Contents(t.rank_ids, t.get_shape(authoritative=True), t.name, t.default, t.items())


def state(t):
    return repr((t.rank_ids, t.get_shape(authoritative=True), t.name, t.default, t.items()))
