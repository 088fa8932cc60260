"""Tensors as plain bytes: torch's own pickles hold addresses, and NumPy lacks some dtypes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from daskheat.interop.torch.arrays import require_torch


class Memory(NamedTuple):
    """The bytes of one tensor, or of several that overlap, and how each of them views those."""

    data: np.ndarray
    #: By each tensor's number: its dtype, offset, shape and strides, and whether it is a conjugate
    #: view, a negative view, and a parameter.
    views: dict[int, tuple[Any, ...]]
    only_parameters: bool

    @classmethod
    def of(cls, tensors: Mapping[int, Any]) -> "Memory":
        """Copy a group of `overlapping` tensors."""
        torch = require_torch()
        parameters = {n for n, tensor in tensors.items() if isinstance(tensor, torch.nn.Parameter)}
        if len(tensors) == 1:
            # What lies between the elements of a strided tensor need not travel.
            tensors = {number: tensor.detach().contiguous() for number, tensor in tensors.items()}
        # Offsets count whole elements, so the start must be aligned with the widest dtype.
        widest = max(tensors.values(), key=lambda tensor: tensor.element_size())
        start = min(tensor.data_ptr() for tensor in tensors.values())
        start -= (start - widest.data_ptr()) % widest.element_size()
        stop = max(tensor.data_ptr() + _span(tensor) for tensor in tensors.values())
        data, views = torch.zeros(stop - start, dtype=torch.uint8, device="cpu"), {}
        for number, tensor in tensors.items():
            at, size = tensor.data_ptr() - start, tensor.element_size()
            raw = torch.empty(0, dtype=torch.uint8, device=tensor.device)
            raw.set_(tensor.untyped_storage(), tensor.storage_offset() * size, (_span(tensor),))
            data[at : at + len(raw)] = raw
            layout = at // size, tuple(tensor.shape), tensor.stride()
            flags = tensor.is_conj(), tensor.is_neg(), number in parameters
            views[number] = str(tensor.dtype).removeprefix("torch."), *layout, *flags
        return cls(data.numpy(), views, len(parameters) == len(tensors))

    def on(self, device: Any) -> dict[int, Any]:
        """Return new tensors, by their numbers, that overlap as the originals did."""
        torch, tensors = require_torch(), {}
        storage = torch.tensor(self.data, device=device).untyped_storage()
        for number, (dtype, *layout, is_conj, is_neg, is_parameter) in self.views.items():
            tensor = torch.empty(0, dtype=getattr(torch, dtype), device=device).set_(
                storage, *layout
            )
            tensor = tensor.conj() if is_conj else tensor
            tensor = torch._neg_view(tensor) if is_neg else tensor
            tensors[number] = torch.nn.Parameter(tensor, False) if is_parameter else tensor
        return tensors


def _span(tensor: Any) -> int:
    """Return the bytes from the start of the first element to the end of the last."""
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


def overlapping(tensors: Mapping[int, Any]) -> list[dict[int, Any]]:
    """Group the tensors whose ranges of addresses overlap, in an order that no address decides."""
    groups: list[dict[int, Any]] = []
    end = ("", 0)
    places = {number: (str(tensor.device), tensor.data_ptr()) for number, tensor in tensors.items()}
    # An empty tensor has the address 0, so it gets a group of its own.
    for number in sorted(places, key=places.__getitem__):
        device, address = places[number]
        if (device, address) >= end:
            groups.append({})
        groups[-1][number] = tensors[number]
        end = max(end, (device, address + _span(tensors[number])))
    return sorted(groups, key=min)
