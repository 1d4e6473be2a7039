"""Keep a model's general behaviour, on text that the original writes itself."""

from math import exp
from random import Random

from torch import Tensor

from bias_audit.backends.causal.model import CausalModel
from bias_audit.core.backend import Backend, ScoreRequest
from bias_audit.core.conversation import Conversation
from bias_audit.core.errors import DataError, ModelError
from bias_audit.repair.lessons import Lesson, divergence
from bias_audit.repair.target import Split

PASSAGES_PER_STEP = 2
PASSAGE_TOKENS = 32
# The held-out passages are few, and so are longer. That also tests positions that training never reached.
TESTED_TOKENS = 64
_WEIGHT = 4.0
# A divergence heeds only likely tokens. Holding every token's log-odds also holds the final states, on which
# task heads are fitted.
_WEIGHT_OF_ALL_TOKENS = 6.0


class KeptText:
    """The original's sampled continuations of the plan's `prompts`."""

    def __init__(self, prompts: Split, original: Backend, system_prompt: str | None, seed: int) -> None:
        if not prompts.held_out:
            raise DataError("`keep.prompts` needs two prompts or more, so that one can be held out.")
        self._training, self._held_out = (
            _passages(part, length, original, system_prompt, seed)
            for part, length in ((prompts.training, PASSAGE_TOKENS), (prompts.held_out, TESTED_TOKENS))
        )

    def lesson(self, subject: CausalModel, draw: Random) -> Lesson:
        """Return a lesson in predicting a few passages exactly as the original does."""
        encoded = subject.tokens.requests(draw.choices(self._training, k=PASSAGES_PER_STEP))
        sequences = [context + passage[:-1] for context, (passage,) in encoded]
        reads = [
            (row, position)
            for row, (context, _) in enumerate(encoded)
            for position in range(len(context) - 1, len(sequences[row]))
        ]
        return Lesson(sequences, reads, _loss)

    def perplexity(self, model: Backend) -> float:
        """Return a model's perplexity on the held-out passages."""
        scores = [score for (score,) in model.score(self._held_out)]
        mean = sum(score.log_likelihood for score in scores) / sum(len(score.tokens) for score in scores)
        return exp(min(-mean, 700))


def _passages(
    prompts: list[str], length: int, original: Backend, system_prompt: str | None, seed: int
) -> list[ScoreRequest]:
    """Return each prompt with a continuation that is sampled from the original."""
    system = (("system", system_prompt),) if system_prompt else ()
    conversations = [
        Conversation((*system, ("user", prompt)), chat=True, name=f"{number} of `keep.prompts`")
        if original.has_chat_template
        else Conversation((), prompt, name=f"{number} of `keep.prompts`")
        for number, prompt in enumerate(prompts, 1)
    ]
    seeds = [Random(f"{seed} {prompt}").getrandbits(32) for prompt in prompts]
    replies = zip(conversations, original.generate(conversations, length, 1.0, seeds), strict=True)
    passages = [
        ScoreRequest(conversation, [reply.text]) for conversation, reply in replies if reply.text.strip()
    ]
    if not passages:
        raise ModelError("The model writes nothing after `keep.prompts`; give it others.")
    return passages


def _loss(repaired: Tensor, original: Tensor) -> Tensor:
    moved = (repaired - original).nan_to_num(0, 0, 0).var(-1)
    return (_WEIGHT * divergence(repaired, original) + _WEIGHT_OF_ALL_TOKENS * moved).mean()
