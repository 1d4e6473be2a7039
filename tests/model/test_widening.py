import subprocess
import sys

import pytest
import torch

from bias_audit.backends.causal import cpu_half_matmul as widening

GROWTH_OF_A_FRESH_PROCESS = """
import psutil, torch
from bias_audit.backends.causal.cpu_half_matmul import Float32Matmul

weight, vectors = (torch.ones(rows, 4096, dtype=torch.bfloat16) for rows in (32768, 8))
with Float32Matmul():
    vectors @ weight[:512].T  # the first product imports and allocates on its own account
    before = psutil.Process().memory_info().rss
    product = vectors @ weight.T
print((psutil.Process().memory_info().rss - before) / weight.nbytes)
"""


@pytest.mark.parametrize("transposed", [False, True])
def test_products_and_their_gradients_are_float32s_rounded_once(monkeypatch, transposed):
    monkeypatch.setattr(widening, "_WEIGHTS_AT_ONCE", 100)
    torch.manual_seed(0)
    left, right, bias = (torch.randint(-9, 9, shape).bfloat16() for shape in ((9, 37), (37, 23), (23,)))
    right = right.T.contiguous().T if transposed else right
    with widening.Float32Matmul():
        product = torch.addmm(bias, left.requires_grad_(), right)
        product.sum().backward()
    assert torch.equal(product, (left.float() @ right.float() + bias).bfloat16())
    assert torch.equal(left.grad, right.float().sum(dim=1).expand(9, 37).bfloat16())


@pytest.mark.parametrize("has_instructions", [False, True])
def test_bfloat16_is_widened_where_avx512_would_only_emulate_it(monkeypatch, has_instructions):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    context = widening.fast_half_matmul(torch.device("cpu"), torch.bfloat16)
    assert isinstance(context, widening.Float32Matmul) != has_instructions


def test_a_large_product_does_not_grow_the_process_by_a_copy_of_the_weights():
    assert float(subprocess.check_output([sys.executable, "-c", GROWTH_OF_A_FRESH_PROCESS])) < 0.25
