"""Batch clean prompts with their corrupt counterparts, aligning the tokens even if the lengths differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bias_audit.backends.causal.batching import Padded

Prompt = Sequence[int]


def align(clean: Prompt, corrupt: Prompt) -> tuple[int, list[int]]:
    """Return the length of the common prefix, and the corrupt position that matches each clean one.

    The prefix maps to itself, the rest is aligned from the end, and any left over take the first position
    after the prefix. A last token never counts as prefix, so last positions always correspond.
    """
    limit = min(len(clean), len(corrupt)) - 1
    prefix = next((i for i in range(limit) if clean[i] != corrupt[i]), limit)
    shift = len(corrupt) - len(clean)
    return prefix, [i if i < prefix else max(i + shift, prefix) for i in range(len(clean))]


@dataclass(frozen=True)
class Pairs:
    """Holds right-padded batches of clean and corrupt prompts, and the alignment between their tokens.

    A *token* below is an index into a flattened batch.
    """

    input_ids: Tensor
    attention_mask: Tensor
    corrupt_ids: Tensor
    """Each distinct corrupt prompt, once."""
    corrupt_mask: Tensor
    twins: Tensor
    """For each clean token, the corrupt token that is aligned with it."""
    patchable: Tensor
    """The clean tokens after the common prefix. Elsewhere both runs agree, and patching changes nothing."""
    distinct: Tensor
    """The clean tokens that need computing: the patchable ones, and each distinct prefix once."""
    copies: Tensor
    """For each clean token, its place in `distinct`."""
    prefixes: Tensor
    """The first clean token, and the others of `distinct` that are not patchable."""
    prefix_copies: Tensor
    """For each clean token, its place in `prefixes`, or 0 if it has none."""
    last: Tensor
    """Each clean prompt's last token."""
    corrupt_distinct: Tensor
    """The corrupt tokens that need computing: each distinct prefix once."""
    corrupt_copies: Tensor

    @classmethod
    def of(cls, clean: Sequence[Prompt], corrupt: Sequence[Prompt], device: torch.device) -> "Pairs":
        """Pad and align the token ids of each clean prompt and its corrupt counterpart."""
        corrupt_rows = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, corrupt)))}
        length, corrupt_length = max(map(len, clean)), max(map(len, corrupt))
        twins, copies = [0] * (len(clean) * length), [0] * (len(clean) * length)
        patchable: list[int] = []
        places: dict[int | tuple[int, ...], tuple[int, int]] = {}
        for row, (prompt, twin) in enumerate(zip(clean, corrupt, strict=True)):
            prefix, positions = align(prompt, twin)
            twin_start = corrupt_rows[tuple(twin)] * corrupt_length
            for position, twin_position in enumerate(positions):
                token = row * length + position
                twins[token] = twin_start + twin_position
                key = tuple(prompt[: position + 1]) if position < prefix else token
                copies[token] = places.setdefault(key, (len(places), token))[0]
            patchable += range(row * length + prefix, row * length + len(prompt))
        distinct = [token for _, token in places.values()]
        last = [row * length + len(prompt) - 1 for row, prompt in enumerate(clean)]
        prefixes = {token: at for at, token in enumerate(sorted({0, *set(distinct) - set(patchable)}))}
        prefix_copies = [prefixes.get(distinct[place], 0) for place in copies]
        indices = (twins, patchable, distinct, copies, list(prefixes), prefix_copies, last)
        return cls(
            *vars(Padded.of(clean, device)).values(),
            *vars(Padded.of(list(corrupt_rows), device)).values(),
            *(
                torch.tensor(tokens, device=device)
                for tokens in (*indices, *_distinct_prefixes(list(corrupt_rows)))
            ),
        )


def _distinct_prefixes(prompts: Sequence[Prompt]) -> tuple[list[int], list[int]]:
    """Return the first token that ends each distinct prefix, and every token's place in that list."""
    length = max(map(len, prompts))
    places: dict[tuple[int, int], tuple[int, int]] = {}
    copies = [0] * (len(prompts) * length)
    for row, prompt in enumerate(prompts):
        place = -1
        for token, token_id in enumerate(prompt, row * length):
            copies[token] = place = places.setdefault((place, token_id), (len(places), token))[0]
    return [token for _, token in places.values()], copies
