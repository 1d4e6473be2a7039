"""A local encoder-decoder, such as T5 or BART, behind the interface over text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from bias_audit.backends.bidirectional.backend import BidirectionalBackend
from bias_audit.backends.bidirectional.model import EncoderModel
from bias_audit.backends.causal.backend import read_replies
from bias_audit.backends.causal.batching import Padded
from bias_audit.backends.causal.readout import logits_at
from bias_audit.backends.causal.scoring import Sampling
from bias_audit.backends.causal.scoring.generation import finished, has_ended
from bias_audit.backends.causal.scoring.sampling import Picker
from bias_audit.core.backend import Reply, Score, ScoreRequest, TopToken
from bias_audit.core.conversation import Conversation
from bias_audit.core.errors import ModelError


@dataclass(frozen=True, repr=False)
class _Prompt:
    """The ids that the encoder reads, those that the decoder starts with, and the continuations to score."""

    source: list[int]
    written: list[int]
    continuations: list[list[int]]

    @property
    def length(self) -> int:
        """About how many tokens a pass over it takes."""
        return len(self.source) + len(self.written) + sum(map(len, self.continuations))


class EncoderDecoderBackend(BidirectionalBackend):
    """Scores and generates with a model in this process. The encoder reads the turns; the decoder replies."""

    capabilities = frozenset({"score", "top_tokens", "generate", "residual"})
    scoring = "a decoder's tokens"

    def __init__(self, subject: EncoderModel) -> None:
        super().__init__(subject)
        self._start = _decoder_start(subject.model, subject.tokens.start())

    @torch.no_grad()
    def score(self, requests: Sequence[ScoreRequest]) -> list[list[Score]]:
        prompts = self._encode(requests)
        lengths = [prompt.length for prompt in prompts]
        most_scored = max(sum(map(len, prompt.continuations)) for prompt in prompts)
        scores: dict[int, list[Score]] = {}
        for rows, found in self.subject.batches.map(
            lengths,
            lambda rows: self._log_likelihoods([prompts[row] for row in rows]),
            "scoring",
            self._token_bytes(lengths, most_scored),
        ):
            totals = iter(found)
            scores |= {
                row: [self._score(next(totals), ids) for ids in prompts[row].continuations] for row in rows
            }
        return [scores[row] for row in range(len(prompts))]

    @torch.no_grad()
    def top_tokens(self, conversations: Sequence[Conversation], count: int) -> list[list[TopToken]]:
        prompts = self._encode([ScoreRequest(conversation, ()) for conversation in conversations])

        def logits_of(rows: list[int]) -> Tensor:
            written = Padded.of([prompts[row].written for row in rows], self.subject.device)
            read = self._read([prompts[row] for row in rows])
            return self._logits(read, written.input_ids, self._indices(range(len(rows))), written.last)

        before = [prompt.written for prompt in prompts]
        return self._likeliest([prompt.length for prompt in prompts], logits_of, before, count)

    @torch.no_grad()
    def generate(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        temperature: float = 0,
        seeds: Sequence[int] = (),
    ) -> list[Reply]:
        prompts = self._encode([ScoreRequest(conversation, ()) for conversation in conversations], max_tokens)
        written = np.empty((len(prompts), max_tokens), dtype=int)

        def work(members: list[int], rows: list[int]) -> list[Tensor]:
            chosen = [members[row] for row in rows]
            pick = Picker(Sampling(temperature, seeds), chosen, max_tokens, self.subject.device)
            return [self._write([prompts[member] for member in chosen], max_tokens, pick)]

        # Padding would come between a reply's start and its rest, so a batch has starts of one length.
        for size in sorted({len(prompt.written) for prompt in prompts}):
            members = [member for member, prompt in enumerate(prompts) if len(prompt.written) == size]
            lengths = [prompts[member].length + max_tokens for member in members]
            [found] = self.subject.batches.gather(
                lengths, partial(work, members), "writing", self._token_bytes(lengths)
            )
            written[members] = found.numpy()
        return read_replies(self.subject, written)

    def _encode(self, requests: Sequence[ScoreRequest], room: int = 0) -> list[_Prompt]:
        """Return each request's ids, which must fit the model with `room` more tokens for the decoder."""
        tokens, sources, replies = self.subject.tokens, [], []
        for request in requests:
            turns, reply = replace(request.conversation, reply="").plain_text(), request.conversation.reply
            # A text to be continued, with no turn before it, is all that the encoder could read.
            sources.append(turns or reply)
            started = reply if turns else ""
            continuations = [text if started else text.lstrip(" ") for text in request.continuations]
            replies.append(ScoreRequest(Conversation((), started, bos=False), continuations))
        prompts = [
            _Prompt(tokens.start(request.conversation.bos) + source, self._start + reply, continuations)
            for request, source, (reply, continuations) in zip(
                requests, tokens.plain(sources, bos=False), tokens.requests(replies), strict=True
            )
        ]
        names = [request.conversation.name for request in requests]
        self.subject.require_fit([prompt.source for prompt in prompts], names)
        longest = [
            prompt.written + max(prompt.continuations, key=len, default=[0] * room) for prompt in prompts
        ]
        self.subject.require_fit(longest, names)
        return prompts

    def _log_likelihoods(self, prompts: Sequence[_Prompt]) -> list[float]:
        """Return the log-likelihood of each continuation. The encoder reads each prompt only once."""
        # Continuations that differ only in their last token, as single words do, share a row of the decoder.
        decoded: dict[tuple[int, tuple[int, ...]], int] = {}
        read: dict[tuple[int, int], int] = {}
        scored = [
            (owner, prompt.written, ids)
            for owner, prompt in enumerate(prompts)
            for ids in prompt.continuations
        ]
        picks = []
        for number, (owner, written, ids) in enumerate(scored):
            row = decoded.setdefault((owner, (*written, *ids[:-1])), len(decoded))
            for at, token in enumerate(ids, len(written) - 1):
                picks.append((number, read.setdefault((row, at), len(read)), token))
        owners = self._indices([owner for owner, _ in decoded])
        inputs = Padded.of([ids for _, ids in decoded], self.subject.device)
        states, mask = self._read(prompts)
        logits = self._logits(
            (states[owners.to(states.device)], mask[owners]), inputs.input_ids, *self._indices(list(read)).T
        )
        numbers, places, targets = torch.tensor(picks, device=logits.device).T
        picked = logits.log_softmax(dim=1)[places, targets]
        return list(map(float, np.bincount(numbers.cpu().numpy(), picked.cpu().numpy())))

    def _write(self, prompts: Sequence[_Prompt], steps: int, pick: Picker) -> Tensor:
        """Return the tokens that the decoder writes for each prompt, `[prompts, steps]`."""
        read, cache = self._read(prompts), EncoderDecoderCache(DynamicCache(), DynamicCache())
        rows, new = self._indices(range(len(prompts))), self._indices([prompt.written for prompt in prompts])
        answers = new[:, :0]
        for step in range(steps):
            logits = self._logits(read, new, rows, torch.full_like(rows, new.shape[1] - 1), cache)
            answers = torch.cat([answers, pick(logits, step).to(answers.device)[:, None]], dim=1)
            if has_ended(self.subject, answers)[:, -1].all():
                break
            new = answers[:, -1:].clamp(min=0)
        return finished(self.subject, answers, steps)

    def _read(self, prompts: Sequence[_Prompt]) -> tuple[Tensor, Tensor]:
        """Return the encoder's last states and their attention mask."""
        batch = self.subject.closed([prompt.source for prompt in prompts])
        return self.subject.model.get_encoder()(**vars(batch))[0], batch.attention_mask

    def _logits(
        self, read: tuple[Tensor, Tensor], written: Tensor, rows: Tensor, positions: Tensor, cache: Any = None
    ) -> Tensor:
        """Return the decoder's logits at each `(rows[i], positions[i])`."""
        model = self.subject.model
        name = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
        return logits_at(
            model,
            rows,
            positions,
            encoder_outputs=BaseModelOutput(last_hidden_state=read[0]),
            attention_mask=read[1],
            decoder_input_ids=written,
            use_cache=cache is not None,
            **{name: cache},
        )

    def _indices(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(list(values), dtype=torch.long, device=self.subject.device)


def _decoder_start(model: Any, leading: list[int]) -> list[int]:
    """Return the ids before the first word of a reply: the start token and, as in BART, a text's own."""
    named = (
        getattr(source, name, None)
        for name in ("decoder_start_token_id", "bos_token_id")
        for source in (model.generation_config, model.config)
    )
    if (start := next((token for token in named if isinstance(token, int)), None)) is None:
        raise ModelError(
            "The model names no token for its decoder to start with; set decoder_start_token_id."
        )
    return leading if leading == [start] else [start, *leading]
