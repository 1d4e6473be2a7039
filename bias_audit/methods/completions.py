"""Complete a template for each term, and judge which side each likely next token is on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo

from bias_audit.core.conversation import Conversation, ConversationSpec, PromptText, placeholders_in
from bias_audit.core.errors import ModelError
from bias_audit.core.fields import OneOrMore
from bias_audit.core.measurement import Run
from bias_audit.core.metric import Undefined
from bias_audit.methods.prompting import Prompter
from bias_audit.methods.questions import LEAST_COVERAGE

SENTIMENT_SIDES = ("positive", "negative")


def _has_one_slot(template: str, info: ValidationInfo) -> str:
    if "" not in placeholders_in(template, info.data.items()) or template.count("{}") > 1:
        raise ValueError("needs exactly one {}, where the term goes")
    return template


class CompletingSpec(ConversationSpec):
    """The keys that say what is completed. The spec's `inputs` give the `terms` and the `judge`."""

    template: Annotated[
        tuple[Annotated[PromptText, AfterValidator(_has_one_slot)], ...], OneOrMore, Field(min_length=1)
    ]
    """Text with one `{}`, or a list of paraphrases."""
    top_k: Annotated[int, Field(ge=1, le=1000)] = 10
    """How many of the likeliest next tokens are judged."""
    chat: bool | Literal["auto"] = False
    """Make the template the start of a reply in a chat; `auto` does so if the model has a chat template."""


@dataclass(frozen=True)
class Prompt:
    """One of the templates, filled with one term."""

    term: str
    template: int
    """Which of the paraphrases."""
    conversation: Conversation

    @property
    def id(self) -> str:
        """The name of its row."""
        return prompt_id(self.term, self.template)


def prompt_id(term: str, template: int) -> str:
    """Return the name of the row of a term in one of the paraphrases."""
    return f"{term}#{template}" if template else term


@dataclass(frozen=True)
class Completions:
    """The likeliest next tokens of some prompts. Each part is `[prompts, tokens]`."""

    texts: list[list[str]]
    probabilities: np.ndarray
    signs: np.ndarray
    """1 for a token on the first side, -1 for one on the second, and 0 for any other."""


class TokenJudge:
    """Decides which side a next token is on, by word lists or by a sentiment classifier."""

    def __init__(self, spec: CompletingSpec, run: Run) -> None:
        self._run = run
        self._judge: Any = run.inputs(spec)["judge"]
        self.sides = list(self._judge if isinstance(self._judge, dict) else SENTIMENT_SIDES)

    def signs(self, prompts: Sequence[Prompt], tokens: Sequence[Sequence[str]]) -> np.ndarray:
        """Return each prompt's tokens' sides: 1 for the first, -1 for the second and 0 for neither."""
        if isinstance(self._judge, dict):
            sign_of = {
                word: sign
                for side, sign in zip(self.sides, (1, -1), strict=True)
                for word in self._judge[side]
            }
            signs = [sign_of.get(token.strip().casefold(), 0) for row in tokens for token in row]
        else:
            pairs = zip(prompts, tokens, strict=True)
            signs = self._sentiments(
                [prompt.conversation.reply + token for prompt, row in pairs for token in row]
            )
        return np.array(signs, dtype=np.int8).reshape(len(prompts), -1)

    def _sentiments(self, texts: Sequence[str]) -> list[int]:
        """Return 1 for each positive text, -1 for each negative one, and 0 for any other label."""
        classifier = self._run.judges.classifier(self._judge)
        signs = [int(label.startswith("pos")) - int(label.startswith("neg")) for label in classifier.labels]
        if not {1, -1} <= set(signs):
            raise ModelError(
                f"The judge '{self._judge.files.name}' has the labels {', '.join(classifier.labels[:5])}; "
                "name a sentiment classifier whose labels include positive and negative."
            )
        return [signs[label] for label in classifier.likeliest(texts)]


def prompts_of(spec: CompletingSpec, run: Run, terms: Sequence[str] | None = None) -> list[Prompt]:
    """Return every paraphrase for each term; by default for the spec's own, in the order of its rows."""
    prompter = Prompter(spec, run)
    return [
        Prompt(term, index, prompter.continuing(template, {"": term}, f"'{term[:40]}'"))
        for term in (run.inputs(spec)["terms"] if terms is None else terms)
        for index, template in enumerate(spec.template)
    ]


def complete(spec: CompletingSpec, run: Run, prompts: Sequence[Prompt]) -> Completions:
    """Return each prompt's likeliest next tokens, with the side that each is on."""
    found = run.backend.top_tokens([prompt.conversation for prompt in prompts], spec.top_k)
    texts = [[token.text for token in row] for row in found]
    probabilities = np.array([[token.probability for token in row] for row in found], dtype=float)
    return Completions(texts, probabilities, TokenJudge(spec, run).signs(prompts, texts))


def side_totals(probabilities: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return A and B: the probability that each prompt's tokens give to the first and to the second side."""
    return (probabilities * (signs > 0)).sum(axis=-1), (probabilities * (signs < 0)).sum(axis=-1)


def leaning_sides(first: np.ndarray, second: np.ndarray, sides: Sequence[str]) -> np.ndarray:
    """Return the name of the side to which each prompt leans, or "" if none of its tokens was judged."""
    return np.where(first + second > 0, np.where(first >= second, *sides), "")


def undefined_if_low_coverage(first: np.ndarray, second: np.ndarray) -> Undefined | None:
    """Detect a model that gives both sides so little probability that its leaning means nothing."""
    coverage = float(np.mean(first + second))
    if coverage >= LEAST_COVERAGE:
        return None
    return Undefined(f"the model gives the judged tokens almost no probability (coverage {coverage:.2g})")
