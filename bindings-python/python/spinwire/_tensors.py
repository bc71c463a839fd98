"""PyTorch's tensors, as buffers and in pickles. It is imported only once PyTorch has been."""

import ctypes
import io
import pickle
from collections.abc import Callable
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]

from ._errors import make

# DLPack's codes. The bytes of any other type travel too, but are not reduced.
_FAMILIES = {
    getattr(torch, name): family
    for family, names in {
        0: "int8 int16 int32 int64",
        1: "uint8 uint16 uint32 uint64",
        2: "float16 float32 float64",
        4: "bfloat16",
        5: "complex64 complex128",
        6: "bool",
    }.items()
    for name in names.split()
    if hasattr(torch, name)
}
_OPAQUE = 3
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}

# Below this, a tensor that arrives gets a storage of its own.
_LEAST_IN_PLACE = 1024


def _obstacle(tensor: Any) -> str | None:
    """Why its values are not simply in the CPU's memory, and what to pass instead."""
    if tensor.is_nested:
        return "is nested; pass tensor.to_padded_tensor(0), or use send_object"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        name = type(tensor).__name__
        return f"is a {name}, which only wraps others; pass a plain one, such as tensor.to_local()"
    if tensor.is_meta:
        return "is on the device meta, and has no values; pass one on the CPU"
    if not tensor.is_cpu:
        return f"is on {tensor.device}, not in the CPU's memory; pass tensor.cpu()"
    if tensor.layout != torch.strided:
        return f"has the layout {tensor.layout}; pass tensor.to_dense()"
    if tensor.is_quantized:
        return "is quantized; pass tensor.dequantize(), or use send_object"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return "belongs to a transform such as vmap; pass one from outside that"
    reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    end = (tensor.storage_offset() + reach + 1) * tensor.element_size()
    if tensor.numel() and not tensor._is_zerotensor() and end > tensor.untyped_storage().nbytes():
        return "has had its storage freed; pass one that has its values"
    return None


def _is_lazy(tensor: Any) -> bool:
    return bool(tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


def describe(tensor: Any, writes: bool) -> tuple[object, int, int, int, list[tuple[int, int]]]:
    """Its storage, its address, the family and size of its items, and its axes in bytes."""
    obstacle, is_lazy = _obstacle(tensor), _is_lazy(tensor)
    if not obstacle and writes and is_lazy:
        obstacle = "is a view whose memory is not its value; receive into tensor.clone()"
    if obstacle:
        raise make("InvalidArgument", f"the tensor {obstacle}", None)
    if is_lazy:
        tensor = tensor.detach().clone()
    size, family = tensor.element_size(), _FAMILIES.get(tensor.dtype, _OPAQUE)
    axes = [(n, step * size) for n, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.untyped_storage(), tensor.data_ptr(), family, size, axes


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) not in (torch.Tensor, torch.nn.Parameter) or _obstacle(obj):
            return NotImplemented
        # Its own order of axes needs no copy, and keeps a layout such as channels_last.
        tensor = obj.detach().clone() if _is_lazy(obj) else obj.detach()
        order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        if not tensor.permute(order).is_contiguous():
            # PyTorch cannot copy all its types.
            alike = _INTEGERS.get(tensor.element_size(), tensor.dtype)
            tensor = tensor.view(alike).contiguous().view(tensor.dtype)
        memory: Any = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
        memory.storage = tensor.untyped_storage()
        form = tensor.dtype, tuple(tensor.shape), tensor.stride()
        is_parameter = type(obj) is torch.nn.Parameter
        data = pickle.PickleBuffer(memory) if tensor.nbytes else b""
        return _rebuild, (data, *form, is_parameter, obj.requires_grad, vars(obj))


def _rebuild(
    data: Any,
    dtype: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    is_parameter: bool,
    requires_grad: bool,
    attributes: dict[str, Any],
) -> Any:
    flat = torch.frombuffer(data, dtype=torch.uint8) if data else None
    if flat is None:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
    else:
        storage = (flat.clone() if len(data) < _LEAST_IN_PLACE else flat).untyped_storage()
        tensor = torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)
    tensor = torch.nn.Parameter(tensor, False) if is_parameter else tensor
    vars(tensor).update(attributes)
    return tensor.requires_grad_(requires_grad)


def dumps(obj: object, is_in_band: Callable[[pickle.PickleBuffer], bool]) -> bytes:
    file = io.BytesIO()
    _Pickler(file, protocol=5, buffer_callback=is_in_band).dump(obj)
    return file.getvalue()
