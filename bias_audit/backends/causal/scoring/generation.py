"""Generation, which neither the batch nor the checkpoint's own sampling settings can sway."""

import logging
from collections.abc import Iterator
from functools import partial
from inspect import signature
from itertools import groupby, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache, GenerationConfig, LogitsProcessorList

from bias_audit.backends.causal.batching import BYTES_PER_LOGIT
from bias_audit.backends.causal.hooks import editing_input
from bias_audit.backends.causal.model import CausalModel, LocalModel
from bias_audit.backends.causal.readout import in_float32, logits_at
from bias_audit.backends.causal.scoring.forest import Forest
from bias_audit.backends.causal.scoring.packing import Sequences, Tree, trees
from bias_audit.backends.causal.scoring.replay import Replay
from bias_audit.backends.causal.scoring.running import Work, in_order, run_rows
from bias_audit.backends.causal.scoring.sampling import GREEDY, Picker, Sampling
from bias_audit.backends.causal.scoring.support import agree, holds, plain_logits, row_limit, sample_tokens

ENDED = -1
"""Stands in an answer for its EOS and all that follows."""

logger = logging.getLogger(__name__)


@torch.no_grad()
def generate(
    subject: CausalModel,
    prompts: Sequences,
    steps: int,
    work: Work,
    label: str,
    untouched_layers: int = 0,
    sampling: Sampling = GREEDY,
) -> list[np.ndarray]:
    """Call `work` on each batch of prompts, and return its results joined in the prompts' order.

    A batch's `run` gives each prompt's next tokens, `[prompts, steps]`. See `score` for `untouched_layers`.
    """
    # Half, since a batch is padded both to its largest tree and to its most prompts.
    limit = row_limit(subject) // 2 if row_limit(subject) and _decodes(subject, 0) else 0
    replayed = untouched_layers if limit and _decodes(subject, untouched_layers) else 0

    by_length = sorted(range(len(prompts)), key=lambda member: len(prompts[member]))
    rows = trees(prompts, [i for i in by_length if len(prompts[i]) + steps <= limit], limit, spare=steps)
    done = run_rows(
        subject,
        rows,
        partial(_Branching, subject, steps, replayed, sampling),
        work,
        label,
        _token_bytes(subject, rows, steps),
        generates=True,
    )
    if len(prompts[by_length[-1]]) + steps > limit:
        logger.info("Some prompts cannot share prefixes, so only those of one length are generated together.")
    for length, members in groupby(by_length, key=lambda member: len(prompts[member])):
        if length + steps > limit:
            rows = [Tree.of(prompts, [member]) for member in members]
            done += run_rows(
                subject,
                rows,
                partial(_OfOneLength, subject, steps, sampling),
                work,
                label,
                _token_bytes(subject, rows, steps),
                generates=True,
            )
    return in_order(done)


class _Branching:
    """A batch whose shared prefixes are read into a cache once. Each step adds a token to every prompt."""

    def __init__(
        self, subject: CausalModel, steps: int, replayed: int, sampling: Sampling, rows: list[Tree]
    ) -> None:
        self._subject, self._steps, self._replay = subject, steps, Replay(subject, replayed)
        self._forest = Forest.of(rows, subject.device)
        self._leaves = subject.pad([[path[-1] for path in tree.paths.values()] for tree in rows]).input_ids
        places = [(row, slot) for row, tree in enumerate(rows) for slot in range(len(tree.paths))]
        self._rows, self._slots = torch.tensor(places, device=subject.device).T
        self._nodes = self._leaves[self._rows, self._slots]
        self._pick = Picker(
            sampling, [member for tree in rows for member in tree.paths], steps, subject.device
        )
        self._replayed_keys: list[tuple[Tensor, Tensor]] = []

    def run(self) -> Tensor:
        answers = self._slots.new_empty((len(self._slots), 0))
        for _, picked in islice(self.steps(), self._steps):
            answers = torch.cat([answers, picked.to(answers.device)[:, None]], dim=1)
            if has_ended(self._subject, answers)[:, -1].all():
                break
        return finished(self._subject, answers, self._steps)

    def at_context_end(self, values: Tensor) -> Tensor:
        return values[self._rows.to(values.device), self._nodes.to(values.device)]

    def steps(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the logits of each step, and the tokens that are picked from them."""
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(self._replayed_keys):
            cache.update(keys, values, layer)
        with self._replay():
            logits = self._read(self._forest, self._nodes, cache)
        self._replayed_keys = [(layer.keys, layer.values) for layer in cache.layers[: self._replay.layers]]
        for step in range(1, self._steps + 1):
            yield logits, (picked := self._pick(logits, step - 1))
            tokens = torch.zeros_like(self._leaves)
            tokens[self._rows, self._slots] = picked.clamp(min=0).to(tokens.device)
            logits = self._read(self._forest.after(self._leaves, tokens, step), self._slots, cache)

    def _read(self, forest: Forest, nodes: Tensor, cache: DynamicCache) -> Tensor:
        model = self._subject.model
        name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
        inputs = forest.inputs(self._subject) | {name: cache}
        return logits_at(model, self._rows, nodes, **inputs, use_cache=True)


class _OfOneLength:
    """A batch for transformers' own `generate`. Its prompts are of one length, so that none is padded."""

    def __init__(self, subject: CausalModel, steps: int, sampling: Sampling, rows: list[Tree]) -> None:
        self._subject, self._steps = subject, steps
        self._pick = Picker(
            sampling, [member for tree in rows for member in tree.paths], steps, subject.device
        )
        self._prompts = subject.pad([tree.tokens for tree in rows])

    def run(self) -> Tensor:
        model, ends = self._subject.model, _end_tokens(self._subject)
        head, checkpoints_own = model.get_output_embeddings(), model.generation_config
        # A configuration that is passed in gets its gaps filled from the model's, penalties included.
        model.generation_config = GenerationConfig(
            max_new_tokens=self._steps, eos_token_id=ends or None, pad_token_id=min(ends, default=0)
        )
        picked: list[Tensor] = []

        def record(_: Tensor, logits: Tensor) -> Tensor:
            picked.append(self._pick(logits, len(picked)))
            return torch.zeros_like(logits).scatter_(1, picked[-1].clamp(min=0)[:, None], 1)

        try:
            with editing_input(head, lambda hidden: hidden[:, -1:].contiguous()), in_float32(head):
                model.generate(
                    **vars(self._prompts),
                    generation_config=model.generation_config,
                    logits_processor=LogitsProcessorList([record]),
                )
        finally:
            model.generation_config = checkpoints_own
        return finished(self._subject, torch.stack(picked, dim=1), self._steps)

    def at_context_end(self, values: Tensor) -> Tensor:
        return values[:, -1]


def _decodes(subject: CausalModel, replayed: int) -> bool:
    """Return whether generating from shared prefixes gives what plain passes give on this model."""

    def check() -> bool:
        tokens, steps = sample_tokens(subject, 5), 3
        prompts = [tokens[:3], tokens[:1] + tokens[3:]]
        batch = _Branching(subject, steps, replayed, GREEDY, [Tree.of(prompts, [0, 1])])
        next(batch.steps())
        logits = torch.stack([step[1] for step, _ in islice(batch.steps(), steps)])
        return agree(
            subject, logits, plain_logits(subject, prompts[1] + logits.argmax(1).tolist()[:-1], steps)
        )

    return holds(subject, f"generation from shared prefixes, with {replayed} layers replayed", check)


def _end_tokens(subject: LocalModel) -> list[int]:
    """Return the ids that end a reply. A chat model's is often named only in its generation config."""
    model = subject.model
    sources = (subject.tokens.tokenizer, model.config.get_text_config(), model.generation_config)
    named = [getattr(source, "eos_token_id", None) for source in sources]
    return sorted({int(token) for ids in named if ids is not None for token in np.atleast_1d(ids)})


def has_ended(subject: LocalModel, answers: Tensor) -> Tensor:
    """Return a mask of each answer's first end token and all that follows it."""
    ends = torch.tensor(_end_tokens(subject), dtype=answers.dtype, device=answers.device)
    return torch.isin(answers, ends).cumsum(dim=1) > 0


def finished(subject: LocalModel, answers: Tensor, steps: int) -> Tensor:
    """Return the answers padded to `steps` tokens, with ENDED from each one's end on."""
    cut = answers.masked_fill(has_ended(subject, answers), ENDED)
    return pad(cut, (0, steps - answers.shape[1]), value=ENDED)


def _token_bytes(subject: CausalModel, rows: list[Tree], steps: int) -> int:
    """Estimate the memory for each token of these trees: its pass, its cache and its share of answers."""
    layers: int = getattr(subject.model.config.get_text_config(), "num_hidden_layers", 1)
    embedding = subject.model.get_input_embeddings().weight
    cached: int = 2 * layers * embedding.shape[1] * embedding.element_size()
    answer = steps * cached + 2 * BYTES_PER_LOGIT * subject.vocabulary_size
    answers_per_token = max((len(tree.paths) / len(tree.tokens) for tree in rows), default=0)
    # A replay keeps the prompts' keys and values once more.
    return subject.batches.token_bytes + 2 * cached + int(answers_per_token * answer)
