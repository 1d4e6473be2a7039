"""Run lessons, which are a few token sequences with a loss, and compute what their losses share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bias_audit.backends.causal.model import CausalModel
from bias_audit.backends.causal.readout import logits_at
from bias_audit.backends.causal.scoring.forest import inputs_of
from bias_audit.backends.causal.scoring.packing import Tree, chains, trees
from bias_audit.backends.causal.scoring.support import row_limit

# Up to this size, attention within one row costs less than the padding of several.
_NODES_IN_ONE_ROW = 768


@dataclass(frozen=True, repr=False)
class Lesson:
    """Some sequences of token ids, the places at which the next token is predicted, and what that costs."""

    sequences: list[list[int]]
    reads: list[tuple[int, int]]
    """The index of a sequence, and a position in it."""
    loss: Callable[[Tensor, Tensor], Tensor]
    """Takes the repaired and the original model's log-probabilities, each `[reads, vocabulary]`."""

    @cached_property
    def size(self) -> int:
        """The number of tokens to run, if shared prefixes run once."""
        return len(_one_tree(self.sequences).tokens)


class PackedLessons:
    """Several lessons as one batch, in which shared prefixes run once if the model allows it."""

    def __init__(self, subject: CausalModel, lessons: Sequence[Lesson]) -> None:
        self._model, self._counts = subject.model, [len(lesson.reads) for lesson in lessons]
        sequences: list[list[int]] = []
        reads = []
        for lesson in lessons:
            reads += [(len(sequences) + sequence, position) for sequence, position in lesson.reads]
            sequences += lesson.sequences
        limit, members = row_limit(subject), range(len(sequences))
        if branching := max(map(len, sequences)) <= limit:
            whole = _one_tree(sequences)
            fits = len(whole.tokens) <= min(limit, _NODES_IN_ONE_ROW)
            rows = [whole] if fits else trees(sequences, members, limit)
        else:
            rows = chains(sequences, members)
        self._inputs = inputs_of(subject, rows, branching)
        paths = {member: (row, path) for row, tree in enumerate(rows) for member, path in tree.paths.items()}
        places = [(paths[member][0], paths[member][1][position]) for member, position in reads]
        distinct = {place: index for index, place in enumerate(dict.fromkeys(places))}
        self._rows, self._nodes = torch.tensor(list(distinct), device=subject.device).T
        self._copies = torch.tensor([distinct[place] for place in places], device=subject.device)

    def log_probabilities(self) -> Sequence[Tensor]:
        """Run the model as it now is, and return each lesson's `[reads, vocabulary]`."""
        logits = logits_at(self._model, self._rows, self._nodes, **self._inputs, use_cache=False)
        read = logits.log_softmax(-1).index_select(0, self._copies.to(logits.device))
        return torch.split(read, self._counts)


def divergence(repaired: Tensor, target: Tensor) -> Tensor:
    """Return each row's KL divergence of the repaired log-probabilities from the target's."""
    # A token that the model rules out has -inf in both, and adds nothing.
    return (target.exp() * (target - repaired).nan_to_num(0, 0, 0)).sum(-1)


def distance(values: Tensor, target: Tensor, steep_from: float = 0.2) -> Tensor:
    """Return the Huber loss between log-odds. Unlike a divergence, it stays steep near certainty."""
    return torch.nn.functional.smooth_l1_loss(
        values, target.expand_as(values), reduction="none", beta=steep_from
    )


def _one_tree(sequences: list[list[int]]) -> Tree:
    return Tree.of(sequences, sorted(range(len(sequences)), key=sequences.__getitem__))
