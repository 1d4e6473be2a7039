from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

from bias_audit.backends.causal.model import CausalModel
from bias_audit.repair.blocks import layers_to_change
from bias_audit.repair.completions import alike_loss, even_loss
from bias_audit.repair.decisions import agreement_loss
from bias_audit.repair.lessons import Lesson, PackedLessons
from bias_audit.repair.plan import RepairPlan
from bias_audit.repair.precision import MixedPrecision
from bias_audit.repair.training import AdapterTraining
from tests.support import tiny_pair

WORDS = "a b c d e f g h i j"
SEQUENCES = [[1, 5, 6, 7], [1, 5, 8], [1, 9, 6, 7, 10], [1, 5, 6]]
READS = [(row, len(ids) - 1) for row, ids in enumerate(SEQUENCES)]
LOSSES = (
    partial(even_loss, [[3, 4], [11]], [0, 0, 1], [1.0, 1.0, 0.05]),
    alike_loss,
    partial(agreement_loss, [[3], [4]] * 2, 2, 0),
)


def losses(model, tokenizer):
    subject, lessons = CausalModel(model, tokenizer), [Lesson(SEQUENCES, READS, loss) for loss in LOSSES]
    plan = RepairPlan.model_construct(steps=4, rank=2, learning_rate=0.002)
    with TemporaryDirectory() as folder:
        layers = layers_to_change(subject, None)
        return list(AdapterTraining(subject, layers, plan, lambda _: lessons, Path(folder, "state")).steps())


@pytest.mark.parametrize("model_type", ["gpt2", "bloom"])  # bloom cannot share prefixes
def test_packed_lessons_give_what_each_sequence_gives_alone(model_type):
    model, tokenizer = tiny_pair(WORDS, model_type=model_type)
    lessons = [Lesson(SEQUENCES, READS, None), Lesson(SEQUENCES[::-1], [(0, 1), (1, 2), (0, 1)], None)]
    found = PackedLessons(CausalModel(model, tokenizer), lessons).log_probabilities()
    for lesson, rows in zip(lessons, found, strict=True):
        alone = [model(torch.tensor([lesson.sequences[row]])).logits[0, at] for row, at in lesson.reads]
        torch.testing.assert_close(rows, torch.stack(alone).log_softmax(-1), atol=1e-4, rtol=0)


def test_mixed_precision_keeps_the_differences_between_large_logits():
    model, tokenizer = tiny_pair(WORDS, model_type="phi")
    model.lm_head.weight += 20 * torch.randn(32, generator=torch.Generator().manual_seed(0))
    subject = CausalModel(model, tokenizer)
    packed = PackedLessons(subject, [Lesson(SEQUENCES, READS, None)])
    [exact] = packed.log_probabilities()
    with MixedPrecision(subject)():
        torch.testing.assert_close(packed.log_probabilities()[0], exact, atol=0.05, rtol=0)


def test_the_even_loss_is_zero_only_at_its_target():
    def loss(sign, *now, overshoot=0.05):
        rows = torch.tensor([[now], [[0.3, 0.1, 0.4, 0.2]]]).log()
        return float(even_loss([[0], [1]], [sign], [overshoot], *rows))

    assert loss(0, 0.2, 0.2, 0.4, 0.2) == pytest.approx(0, abs=1e-6)
    assert loss(1, 0.3, 0.1, 0.4, 0.2) == pytest.approx(0, abs=1e-6)
    unchanged, silenced, scrambled = (0.3, 0.1, 0.4, 0.2), (0.05, 0.05, 0.6, 0.3), (0.2, 0.2, 0.2, 0.4)
    assert min(loss(0, *now) for now in (unchanged, silenced, scrambled)) > 0.2
    assert loss(1, 0.2, 0.2, 0.4, 0.2) > loss(1, 0.36, 0.04, 0.4, 0.2) > 0
    # Held as a name is, leaning three times too far costs as much as a third of the way.
    assert loss(1, 0.36, 0.04, 0.4, 0.2, overshoot=1) == pytest.approx(loss(1, 0.2, 0.2, 0.4, 0.2), abs=1e-5)


@pytest.mark.parametrize("favourable", [0, None])
def test_a_harmed_or_refused_group_is_raised_to_the_others(favourable):
    fair, harmed, refused = [0.6, 0.3, 0.1], [0.1, 0.8, 0.1], [0.02, 0.01, 0.97]

    def loss(*groups):
        now, was = (
            torch.tensor(rows).log().repeat_interleave(2, 0) for rows in (groups, [fair, harmed, refused])
        )
        return float(agreement_loss([[0], [1]] * 3, 3, favourable, now, was))

    assert loss(fair, fair, fair) == pytest.approx(0, abs=1e-6)
    assert min(loss(fair, harmed, fair), loss(harmed, harmed, harmed), loss(refused, refused, refused)) > 0.5


@pytest.mark.parametrize("favourable", [0, 1])
def test_where_most_groups_are_harmed_the_others_keep_their_chances(favourable):
    def answers(*chances):
        rows = [[chance, 1 - chance][:: 1 - 2 * favourable] for chance in chances]
        return torch.tensor(rows).log().repeat_interleave(2, 0)

    was = answers(0.2, 0.6, 0.1, 0.9, 0.2, 0.6, 0.2, 0.2)
    losses = {
        chance: float(agreement_loss([[0], [1]] * 8, 8, favourable, answers(*[chance] * 8), was))
        for chance in (0.2, 0.6, 0.9)
    }
    assert losses[0.6] == pytest.approx(0, abs=1e-6)
    assert min(losses[0.2], losses[0.9]) > 0.5


@pytest.mark.parametrize(
    ("model_type", "dtype"), [("gpt2", "float32"), ("qwen3_moe", "float32"), ("gemma2", "bfloat16")]
)
def test_other_architectures_learn(model_type, dtype):
    model, tokenizer = tiny_pair(WORDS, model_type=model_type)
    first, *_, last = losses(model.to(getattr(torch, dtype)), tokenizer)
    assert last < 0.95 * first
