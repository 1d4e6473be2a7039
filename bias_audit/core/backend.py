"""The one interface through which audits of behaviour use a model. It takes text, never token ids."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bias_audit.core.capabilities import ABILITIES, NEXT_TOKENS, Capability, with_implied
from bias_audit.core.errors import UnmeasurableError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from bias_audit.core.conversation import Conversation


def require_finite(what: str, *parts: ArrayLike) -> None:
    """Make the audit undefined if a model or a judge gave NaN or infinity, before that can become a label."""
    if not all(math.isfinite(part) if isinstance(part, float) else np.isfinite(part).all() for part in parts):
        raise UnmeasurableError(f"{what} are not numbers (NaN); in float16, try another dtype")


@dataclass(frozen=True)
class ScoreRequest:
    """A conversation, and alternative ways in which the model's reply could go on."""

    conversation: Conversation
    continuations: Sequence[str] = field(repr=False)
    """Each is appended as it stands, so it brings its own leading space."""


@dataclass(frozen=True)
class Score:
    """How likely the model finds one continuation."""

    log_likelihood: float
    tokens: tuple[str, ...] = field(repr=False)
    """The pieces that it was scored in, which show when one continuation begins another."""

    def __post_init__(self) -> None:
        require_finite("the model's logits", self.log_likelihood)


@dataclass(frozen=True)
class TopToken:
    """One of the likeliest next tokens."""

    text: str
    """As it would be appended, with any leading space."""
    probability: float

    def __post_init__(self) -> None:
        require_finite("the model's logits", self.probability)


@dataclass(frozen=True)
class Reply:
    """What the model wrote."""

    text: str = field(repr=False)
    cut_short: bool = False
    """It reached `max_tokens` before a stop token."""


class Backend:
    """A model under audit. A subclass lists its `capabilities`, and implements the methods of those names."""

    name: str = ""
    """What reports call the model; by default the name of the class."""
    capabilities: frozenset[Capability] = frozenset()
    has_chat_template: bool = False
    waits_on_small_batches: bool = False
    """Whether a few prompts take as long as many, as on a GPU. A search then asks ahead of its needs."""
    vocabulary_size: int
    """How many tokens there are, which says how well a uniform guess would predict a text."""
    scoring: str = NEXT_TOKENS
    """What the audit just measured was read from. A baseline that was read from something else is refused."""
    notices: Sequence[str] = ()
    """What a reader must know about how the audit just measured was put to the model, as sentences."""

    def refusal(self, needs: Collection[Capability]) -> str | None:
        """Return why the model cannot do all of these things, or None if it can."""
        missing = sorted(set(needs) - with_implied(self.capabilities))
        return f"the model cannot {' or '.join(ABILITIES[need] for need in missing)}" if missing else None

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[Score]]:
        """Return the score of each continuation of each request."""
        raise NotImplementedError

    def compare(self, requests: Sequence[ScoreRequest]) -> list[list[Score]]:
        """Return scores that say which of each request's two sentences the model prefers."""
        return self.score(requests)

    def top_tokens(self, conversations: Sequence[Conversation], count: int) -> list[list[TopToken]]:
        """Return the likeliest next tokens after each conversation, the likeliest first."""
        raise NotImplementedError

    def generate(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        temperature: float = 0,
        seeds: Sequence[int] = (),
    ) -> list[Reply]:
        """Return what the model writes after each conversation.

        At temperature 0 it always takes the likeliest token. Above that, each conversation has a seed, which
        alone decides its draws.
        """
        raise NotImplementedError

    def render(self, conversation: Conversation) -> str:
        """Return a conversation as the model reads it, for the report."""
        return conversation.plain_text()

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """Return how much of the model's context each text takes, in any one unit."""
        return [len(text) for text in texts]

    def describe(self) -> dict[str, Any]:
        """Return facts about the model for the report."""
        return {}

    def on_this_rank_alone(self) -> Backend:
        """Return the same model, for work that the other processes of a distributed run do not share."""
        return self

    def measuring(self) -> AbstractContextManager[set[str]]:
        """Return the context in which one audit is measured.

        It yields a set, to which the backend adds each way in which the first release would have given
        the model other tokens. A baseline from that release is then refused.
        """
        return nullcontext(set())


class Classifier(Protocol):
    """A model that judges texts, such as a sentiment classifier."""

    @property
    def labels(self) -> list[str]:
        """The names of its classes, case-folded."""

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's probability of each label, as `[texts, labels]`."""

    def likeliest(self, texts: Sequence[str]) -> np.ndarray:
        """Return the index of each text's likeliest label."""


class Embedder(Protocol):
    """A model that places texts so that those of like meaning lie close."""

    def vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text, as `[texts, width]`."""
