"""A local causal language model behind the interface over text."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from bias_audit.backends.causal.encoding import Request
from bias_audit.backends.causal.model import CausalModel, LocalModel
from bias_audit.backends.causal.scoring import (
    ENDED,
    GREEDY,
    NOT_A_NUMBER,
    Batch,
    Sampling,
    Work,
    generate,
    read_next_logits,
    score,
)
from bias_audit.core.backend import Backend, Reply, Score, ScoreRequest, TopToken, require_finite
from bias_audit.core.capabilities import ABILITIES
from bias_audit.core.conversation import Conversation
from bias_audit.core.measurement import Run

_PROMPTS_AT_ONCE = 4096
_CONTINUATIONS_AT_ONCE = 32768


class LocalRun(Run, Protocol):
    """What the `measure` of a kind that looks inside the model works with."""

    @property
    def subject(self) -> CausalModel:
        """The audited model itself, with its tensors and token ids."""


class CausalBackend(Backend):
    """Scores and generates with a model in this process.

    How far inside an architecture can be seen shows only when it is traced. So every capability is listed,
    and the anatomy raises ModelError for one that proves to be missing.
    """

    capabilities = frozenset(ABILITIES)

    def __init__(self, subject: CausalModel) -> None:
        self.subject = subject
        self.has_chat_template = bool(subject.tokens.tokenizer.chat_template)
        self.vocabulary_size = subject.vocabulary_size

    @property
    def waits_on_small_batches(self) -> bool:  # type: ignore[override]
        return self.subject.device.type != "cpu"

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[Score]]:
        scores, widest = [], max((len(request.continuations) for request in requests), default=1)
        # In parts, since each continuation is encoded with its whole prompt.
        step = max(1, _CONTINUATIONS_AT_ONCE // widest)
        for start in range(0, len(requests), step):
            with _without_garbage_collection():
                scoring = Scoring(self.subject, requests[start : start + step])
                scores += scoring.read(scoring.run(_run_once, "scoring")[0])
        return scores

    def generate(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        temperature: float = 0,
        seeds: Sequence[int] = (),
    ) -> list[Reply]:
        replies = []
        # In parts, since the encoded prompts take far more memory than the replies.
        for start in range(0, len(conversations), _PROMPTS_AT_ONCE):
            part = slice(start, start + _PROMPTS_AT_ONCE)
            writing = Writing(
                self.subject, conversations[part], max_tokens, Sampling(temperature, seeds[part])
            )
            replies += writing.read(writing.run(_run_once, "writing")[0])
        return replies

    def top_tokens(self, conversations: Sequence[Conversation], count: int) -> list[list[TopToken]]:
        prompts = encode_prompts(self.subject, conversations)
        probabilities, tokens = top_token_ids(self.subject, prompts, count)
        rows = zip(token_texts(self.subject, prompts, tokens), probabilities.tolist(), strict=True)
        return [list(map(TopToken, texts, shares)) for texts, shares in rows]

    def render(self, conversation: Conversation) -> str:
        return self.subject.tokens.render(conversation)

    def lengths(self, texts: Sequence[str]) -> list[int]:
        return [len(ids) for ids in self.subject.tokens.plain(texts, bos=False)]

    def describe(self) -> dict[str, Any]:
        return self.subject.describe()

    def on_this_rank_alone(self) -> "CausalBackend":
        return CausalBackend(self.subject.on_this_rank_alone())

    @contextmanager
    def measuring(self) -> Iterator[set[str]]:
        self.subject.tokens.corrections.clear()
        with self.subject.computing():
            yield self.subject.tokens.corrections


class Scoring:
    """Requests that are encoded once, for a caller that hooks the model while it scores them."""

    def __init__(self, subject: CausalModel, requests: Sequence[ScoreRequest]) -> None:
        self._subject, self._counts = subject, [len(request.continuations) for request in requests]
        self._requests = [
            Request(context, ids) for context, ends in subject.tokens.requests(requests) for ids in ends
        ]
        names = [request.conversation.name for request in requests for _ in request.continuations]
        subject.require_tokens((request.context for request in self._requests), names)
        subject.require_fit([request.inputs for request in self._requests], names)

    def run(self, work: Work, label: str, untouched_layers: int = 0) -> list[np.ndarray]:
        """Return what `work` gives for each batch, joined, with one entry for each continuation."""
        return score(self._subject, self._requests, work, label, untouched_layers)

    def read(self, output: np.ndarray) -> list[list[Score]]:
        """Turn the joined results of the batches' `run` into each request's scores."""
        pieces = cache(lambda ids: tuple(self._subject.tokens.tokenizer.convert_ids_to_tokens(list(ids))))
        scores = (
            Score(total, pieces(tuple(request.continuation)))
            for total, request in zip(output.tolist(), self._requests, strict=True)
        )
        return [list(islice(scores, count)) for count in self._counts]


class Writing:
    """Conversations that are encoded once, for a caller that hooks the model while it answers them."""

    def __init__(
        self,
        subject: CausalModel,
        conversations: Sequence[Conversation],
        max_tokens: int,
        sampling: Sampling = GREEDY,
    ) -> None:
        self._subject, self._max_tokens, self._sampling = subject, max_tokens, sampling
        self._prompts = encode_prompts(subject, conversations, room=max_tokens)

    def run(self, work: Work, label: str, untouched_layers: int = 0) -> list[np.ndarray]:
        """Return what `work` gives for each batch, joined, with one entry for each conversation."""
        return generate(
            self._subject, self._prompts, self._max_tokens, work, label, untouched_layers, self._sampling
        )

    def read(self, output: np.ndarray) -> list[Reply]:
        """Turn the joined results of the batches' `run` into each conversation's reply."""
        return read_replies(self._subject, output)


def read_replies(subject: LocalModel, written: np.ndarray) -> list[Reply]:
    """Return the reply in each row of tokens, in which ENDED stands from the reply's end on."""
    require_finite("the model's logits", np.where(written == NOT_A_NUMBER, np.nan, 0))
    return [Reply(subject.tokens.text(ids[ids != ENDED].tolist()), bool(ids[-1] != ENDED)) for ids in written]


def encode_prompts(
    subject: CausalModel, conversations: Sequence[Conversation], room: int = 0
) -> list[list[int]]:
    """Return the ids of each conversation, which must fit the model's context with `room` more tokens."""
    prompts, names = subject.tokens.contexts(conversations), [one.name for one in conversations]
    subject.require_tokens(prompts, names)
    subject.require_fit([[*prompt, *[ENDED] * room] for prompt in prompts], names)
    return prompts


def token_texts(subject: LocalModel, prompts: Sequence[list[int]], tokens: np.ndarray) -> list[list[str]]:
    """Return the text that each of `tokens[prompt]` would add to its prompt."""
    text_after = cache(subject.tokens.text_after)
    return [
        [text_after(prompt[-1], token) for token in row]
        for prompt, row in zip(prompts, tokens.tolist(), strict=True)
    ]


def likeliest(logits: Tensor, count: int) -> list[Tensor]:
    """Return the probabilities and the ids of the `count` likeliest tokens."""
    return list(torch.softmax(logits, dim=-1).topk(min(count, logits.shape[-1])))


def top_token_ids(
    subject: CausalModel, prompts: Sequence[list[int]], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and the ids of each prompt's likeliest next tokens, as `[prompts, count]`."""
    probabilities, tokens = read_next_logits(subject, prompts, partial(likeliest, count=count), "completing")
    require_finite("the model's logits", probabilities)
    return probabilities.astype(float), tokens


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the search for reference cycles, which takes a quarter of the time among many small lists."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _run_once(batch: Batch) -> list[Tensor]:
    return [batch.run()]
