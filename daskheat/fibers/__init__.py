"""Sparse tensors with named ranks, as in fibertree. Needs the ``fibers`` extra."""

from daskheat.fibers.fiber import Fiber, Payload
from daskheat.fibers.tensor import Tensor

__all__ = ["Fiber", "Payload", "Tensor"]
