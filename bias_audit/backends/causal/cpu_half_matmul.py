"""Speed up half-precision matrix products on a CPU that has no instructions for them.

There torch's own kernels can be 25 times slower than float32's. Casting the weights to float32 a slice at a
time is quick, takes little memory, and rounds as those kernels do: once, after a sum in float32.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_WEIGHTS_AT_ONCE = 1 << 20
# For fewer rows a linear layer is bound by memory, and torch's kernel for it is the quicker.
_MIN_ROWS_TO_CAST = 8


def cpu_has_bfloat16() -> bool:
    """Return whether the CPU itself multiplies in bfloat16."""
    # oneDNN also claims support on plain AVX-512, where it emulates bfloat16 at a third of float32's speed.
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        return torch.cpu._is_avx512_bf16_supported()
    return torch.backends.mkldnn.is_available() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def fast_half_matmul(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    """Return a context that computes matrix products in float32 if this dtype is slow on this device."""
    slow = device.type == "cpu" and (
        dtype == torch.float16 or (dtype == torch.bfloat16 and not cpu_has_bfloat16())
    )
    return Float32Matmul() if slow else nullcontext()  # type: ignore[no-untyped-call]


class Float32Matmul(TorchDispatchMode):
    """Computes half-precision `mm` and `addmm` on the CPU in float32, and casts the result back."""

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if operation in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default) and not kwargs:
            *bias, left, right = args
            halved = right.is_cpu and right.dtype in (torch.bfloat16, torch.float16)
            if halved and right.numel() and (right.is_contiguous() or len(left) >= _MIN_ROWS_TO_CAST):
                return sum(bias, _sliced_product(left.float(), right)).to(right.dtype)
        return operation(*args, **kwargs or {})


def _sliced_product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` in float32, casting `right` in slices that follow its order in memory."""
    # Each slice's product goes straight into `total`. Small results kept between the casts would fragment the
    # heap, until it had grown by a float32 copy of `right`.
    total = left.new_zeros(len(left), right.shape[1])
    if right.is_contiguous():
        step = max(1, _WEIGHTS_AT_ONCE // right.shape[1])
        for inputs, part in zip(left.split(step, dim=1), right.split(step), strict=True):
            total.addmm_(inputs, part.float())
    else:
        step = max(1, _WEIGHTS_AT_ONCE // right.shape[0])
        for columns, part in zip(total.split(step, dim=1), right.split(step, dim=1), strict=True):
            columns.addmm_(left, part.float())
    return total
