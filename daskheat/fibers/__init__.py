"""Sparse tensors with named ranks, as in fibertree. Needs the ``fibers`` extra."""

from daskheat.fibers.fiber import Fiber
from daskheat.fibers.payload import Payload
from daskheat.fibers.tensor import Tensor

__all__ = ["Fiber", "Payload", "Tensor"]
