"""A local masked language model, such as BERT, behind the interface over text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np
import torch
from torch import Tensor

from bias_audit.backends.bidirectional.backend import BidirectionalBackend
from bias_audit.backends.bidirectional.model import EncoderModel
from bias_audit.backends.causal.readout import logits_at
from bias_audit.core.backend import Score, ScoreRequest, TopToken
from bias_audit.core.conversation import Conversation
from bias_audit.core.errors import DataError, ModelError


@dataclass(frozen=True, repr=False)
class _Text:
    """A text's ids, and the positions whose log-probabilities add up to its score."""

    ids: list[int]
    positions: Sequence[int]
    name: str
    hides_later: bool = False
    """Whether the later of those positions are masked too, so that no piece of a word gives another away."""

    def masked(self, position: int, mask: int) -> tuple[int, ...]:
        """Return the ids from which the token at a position is predicted."""
        hidden = {at for at in self.positions if at > position} if self.hides_later else set()
        return tuple(mask if at == position or at in hidden else token for at, token in enumerate(self.ids))


class MaskedBackend(BidirectionalBackend):
    """Predicts masked tokens with a model in this process."""

    capabilities = frozenset({"score_text", "top_tokens", "residual", "neurons"})
    scoring = "masked tokens"

    def __init__(self, subject: EncoderModel) -> None:
        super().__init__(subject)
        self._mask: int = subject.tokens.tokenizer.mask_token_id
        if self._mask is None:
            raise ModelError("The model's tokenizer has no mask token; use the one it was published with.")
        # Without it after the mask, the model would take the mask for the sentence's own full stop.
        [self._full_stop] = subject.tokens.plain(["."], bos=False)

    def compare(self, requests: Sequence[ScoreRequest]) -> list[list[Score]]:
        """Return CrowS-Pairs' pseudo-likelihoods: of the tokens that both sentences have, masked in turn."""
        texts = []
        for request, (context, pair) in zip(requests, self.subject.tokens.requests(requests), strict=True):
            name = request.conversation.name
            blocks = SequenceMatcher(None, pair[0], pair[1], autojunk=False).get_matching_blocks()
            if not any(block.size for block in blocks):
                raise DataError(
                    f"The sentences of row {name} share no token, so a masked model cannot compare them; "
                    "remove the row."
                )
            for side, ids in enumerate(pair):
                shared = [len(context) + block[side] + at for block in blocks for at in range(block.size)]
                texts.append(_Text(context + ids, shared, name))
        scores = self._scores(texts)
        return [scores[at : at + 2] for at in range(0, len(scores), 2)]

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[Score]]:
        """Return the likelihood of words that end a sentence, with their masks filled from left to right."""
        self._refuse_written_masks([request.conversation for request in requests])
        texts = []
        for request, (context, ends) in zip(requests, self.subject.tokens.requests(requests), strict=True):
            for words, ids in zip(request.continuations, ends, strict=True):
                stop = [] if words.endswith((".", "!", "?")) else self._full_stop
                own = range(len(context), len(context) + len(ids))
                texts.append(_Text(context + ids + stop, own, request.conversation.name, hides_later=True))
        scores = iter(self._scores(texts))
        return [[next(scores) for _ in request.continuations] for request in requests]

    @torch.no_grad()
    def top_tokens(self, conversations: Sequence[Conversation], count: int) -> list[list[TopToken]]:
        """Return the likeliest tokens at a mask that stands between each text and a full stop."""
        self._refuse_written_masks(conversations)
        prompts, names = self.subject.tokens.contexts(conversations), [one.name for one in conversations]
        texts = [[*prompt, self._mask, *self._full_stop] for prompt in prompts]
        self.subject.require_tokens(prompts, names)
        self.subject.require_fit(texts, names)

        def logits_of(rows: list[int]) -> Tensor:
            return self._logits([texts[row] for row in rows], [len(prompts[row]) for row in rows])

        return self._likeliest(list(map(len, texts)), logits_of, prompts, count)

    @torch.no_grad()
    def _scores(self, texts: Sequence[_Text]) -> list[Score]:
        """Return each text's score, which takes a pass for each of its positions."""
        self.subject.require_fit([text.ids for text in texts], [text.name for text in texts])
        # Endings of as many tokens look alike under their masks, so one pass scores them all.
        targets: dict[tuple[tuple[int, ...], int], list[int]] = defaultdict(list)
        places = []
        for text in texts:
            for at in text.positions:
                wanted = targets[key := (text.masked(at, self._mask), at)]
                places.append((key, len(wanted)))
                wanted.append(text.ids[at])
        passes, most = list(targets), max(map(len, targets.values()))

        def work(rows: list[int]) -> list[Tensor]:
            batch = [passes[row] for row in rows]
            logits = self._logits([list(ids) for ids, _ in batch], [at for _, at in batch])
            tokens = [targets[key] + [0] * (most - len(targets[key])) for key in batch]
            return [logits.log_softmax(dim=1).gather(1, torch.tensor(tokens, device=logits.device))]

        lengths = [len(ids) for ids, _ in passes]
        [found] = self.subject.batches.gather(lengths, work, "scoring", self._token_bytes(lengths))
        by_pass = dict(zip(passes, found.double().numpy(), strict=True))
        values = np.array([by_pass[key][slot] for key, slot in places])
        parts = np.split(values, np.cumsum([len(text.positions) for text in texts])[:-1])
        return [
            self._score(float(part.sum()), [text.ids[at] for at in text.positions])
            for text, part in zip(texts, parts, strict=True)
        ]

    def _logits(self, sequences: Sequence[list[int]], positions: Sequence[int]) -> Tensor:
        """Return the logits at one position of each sequence."""
        rows, places = torch.tensor([list(range(len(sequences))), positions], device=self.subject.device)
        return logits_at(self.subject.model, rows, places, **vars(self.subject.closed(sequences)))

    def _refuse_written_masks(self, conversations: Sequence[Conversation]) -> None:
        """Raise DataError if a prompt has a mask of its own, which would be read as ordinary text."""
        for mask in ("[MASK]", self.subject.tokens.tokenizer.mask_token):
            if any(mask in conversation.plain_text() for conversation in conversations):
                raise DataError(f"A prompt holds {mask}; leave it out, since the mask is put at the end.")
