"""Provide what edge attribution and patching share: the corrupt run, and skipping redundant tokens."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bias_audit.backends.causal.anatomy.passes import (
    final_residual,
    recording_features,
    recording_streams,
    recording_token_inputs,
)
from bias_audit.backends.causal.anatomy.wiring import Stage, Wiring
from bias_audit.backends.causal.anatomy.writers import Writer
from bias_audit.backends.causal.hooks import edit_result, replacing_forward
from bias_audit.methods.edges.pairs import Pairs


@dataclass(frozen=True)
class CorruptRun:
    """Holds the activations of the corrupt prompts, each indexed by token of the flattened corrupt batch."""

    features: dict[Writer, Tensor]
    streams: dict[Stage, Tensor]
    token_inputs: dict[Stage, Tensor]
    final: Tensor


@torch.no_grad()
def run_corrupt(wiring: Wiring, pairs: Pairs) -> CorruptRun:
    """Run the corrupt prompts, and return every source's output, stage's input and the final residual."""
    tokens = torch.arange(pairs.corrupt_ids.numel(), device=pairs.corrupt_ids.device)
    with (
        _running_on_subsets(
            dict.fromkeys(_tokenwise(wiring), (pairs.corrupt_distinct, pairs.corrupt_copies))
        ),
        recording_features(wiring, tokens) as features,
        recording_streams(wiring, tokens) as streams,
        recording_token_inputs(wiring, tokens) as token_inputs,
    ):
        final = final_residual(wiring, pairs.corrupt_ids, pairs.corrupt_mask)
    return CorruptRun(features, streams, token_inputs, final.flatten(0, 1))


def take_rows(by_token: Tensor, tokens: Tensor) -> Tensor:
    """Return the rows `tokens` of a tensor that has one row for each token, on any device."""
    return by_token.index_select(0, tokens.to(by_token.device))


def skipping_redundant_tokens(
    wiring: Wiring, pairs: Pairs, last_only: bool, unread: Iterable[nn.Module] = ()
) -> AbstractContextManager[None]:
    """Make projections and MLPs skip padding and repeated prefixes, inside a `with` block.

    With `last_only`, modules that feed only the final residual run on each prompt's last token alone. The
    `unread` modules, whose outputs at the patchable tokens have no effect, skip those tokens too.
    """
    rows, length = pairs.input_ids.shape
    own_row = torch.arange(rows * length, device=pairs.last.device) // length
    at_last = dict.fromkeys(wiring.last_modules if last_only else (), (pairs.last, own_row))
    subsets = dict.fromkeys(_tokenwise(wiring), (pairs.distinct, pairs.copies)) | at_last
    subsets |= dict.fromkeys(subsets.keys() & unread, (pairs.prefixes, pairs.prefix_copies))
    return _running_on_subsets(subsets)


def _tokenwise(wiring: Wiring) -> list[nn.Module]:
    return [module for stage in wiring.stages for module in stage.tokenwise]


@contextmanager
def _running_on_subsets(subsets: dict[nn.Module, tuple[Tensor, Tensor]]) -> Iterator[None]:
    """Make each module compute only the tokens that it needs, of which the others are copies."""
    with ExitStack() as hooks:
        for module, (needed, copies) in subsets.items():
            if len(needed) < len(copies):
                hooks.enter_context(
                    replacing_forward(module, partial(_forward_on_subset, module.forward, needed, copies))
                )
        yield


def _forward_on_subset(
    forward: Callable[[Tensor], Any], needed: Tensor, copies: Tensor, /, *args: Any, **kwargs: Any
) -> Any:
    """Run `forward` on the `needed` tokens only, and rebuild the full batch by indexing with `copies`."""
    hidden = (*args, *kwargs.values())[0]
    result = forward(take_rows(hidden.flatten(0, -2), needed)[None])
    return edit_result(
        result, lambda output: take_rows(output.flatten(0, -2), copies).view(*hidden.shape[:-1], -1)
    )
