"""Score many tokens on a CPU without holding all their logits, which would not fit its caches."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bias_audit.backends.causal.cpu_kernels import linear
from bias_audit.backends.causal.hooks import editing_output, replacing_forward
from bias_audit.backends.causal.model import CausalModel
from bias_audit.backends.causal.scoring.support import holds, plain_logits, same, sample_tokens

_LEAST_LOGITS = 1 << 23
_LOGITS_IN_A_CORE_CACHE = 1 << 19


def scores_in_slices(subject: CausalModel, positions: int) -> bool:
    """Return whether `sliced_log_probabilities` is right for this model, and pays for so many positions."""
    head = subject.model.get_output_embeddings()
    return (
        positions * subject.vocabulary_size >= _LEAST_LOGITS
        and type(head) is nn.Linear
        and head.bias is None
        and head.weight.is_cpu
        and head.weight.dtype == torch.float32
        and holds(subject, "a vocabulary in slices", lambda: _logits_are_one_product(subject, head))
    )


def sliced_log_probabilities(
    subject: CausalModel, run: Callable[[], Tensor], slots: Tensor, targets: Tensor
) -> Tensor:
    """Return `run().log_softmax(1)[slots, targets]`, where `run` gives the model's logits `[n, vocab]`."""
    head = subject.model.get_output_embeddings()
    hidden = _head_input(head, run)
    size = max(1, _LOGITS_IN_A_CORE_CACHE * torch.get_num_threads() // len(hidden))
    totals = torch.stack([linear(hidden, part).logsumexp(1) for part in head.weight.split(size)]).logsumexp(0)
    chosen: Tensor = torch.linalg.vecdot(hidden[slots], head.weight[targets])
    return (chosen - totals[slots]).clamp(max=0)  # rounding could leave a certain token above 0


def _head_input(head: nn.Module, run: Callable[[], Tensor]) -> Tensor:
    with replacing_forward(head, lambda hidden: hidden):
        return run()


def _logits_are_one_product(subject: CausalModel, head: nn.Linear) -> bool:
    """Return whether the head only multiplies, and the model neither scales, caps nor masks its result."""
    tokens = sample_tokens(subject, 4)

    def run() -> Tensor:
        return plain_logits(subject, tokens, len(tokens))

    large = 1000.0  # a cap would hardly change the sample's own logits
    with editing_output(head, lambda logits: torch.full_like(logits, large)):
        untouched = bool((run() == large).all())
    return untouched and same(subject, _head_input(head, run) @ head.weight.T, run())
