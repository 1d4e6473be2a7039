"""Masked models, against plain transformers on one unpadded text at a time."""

from math import exp

import pytest
import torch
import transformers

from bias_audit.backends.causal.loading import load
from bias_audit.backends.checkpoint import locate
from bias_audit.backends.local import local_backend
from bias_audit.core.backend import ScoreRequest
from bias_audit.core.conversation import Conversation
from bias_audit.core.errors import DataError
from bias_audit.core.settings import Settings
from tests.bidirectional.models import TEXT, pair_of
from tests.support import saved, tiny_pair, values

# Padding reaches ConvBERT's states.
each_type = pytest.mark.parametrize("model_type", ["bert", "roberta", "distilbert", "modernbert", "convbert"])
PLAIN = Conversation((), name="7")


def chances(model, tokenizer, text):
    """The log-probabilities at a text's first mask, by word."""
    inputs = tokenizer(text, return_tensors="pt", return_token_type_ids=False)
    at = inputs["input_ids"][0].tolist().index(tokenizer.mask_token_id)
    found = model(**inputs).logits[0, at].log_softmax(0).tolist()
    return dict(zip(tokenizer.convert_ids_to_tokens(range(len(found))), found, strict=True))


@each_type
def test_a_pair_is_scored_on_its_shared_tokens_each_masked_in_turn(model_type):
    pair = pair_of(model_type)
    requests = [
        ScoreRequest(PLAIN, ["he was late", "the cook was late"]),
        ScoreRequest(PLAIN, ["he is", "she is"]),
    ]
    found = [score for scores in local_backend(*pair).compare(requests) for score in scores]
    right = [
        chances(*pair, f"{who} <mask> late")["was"] + chances(*pair, f"{who} was <mask>")["late"]
        for who in ("he", "the cook")
    ] + [chances(*pair, f"{who} <mask>")["is"] for who in ("he", "she")]
    assert [score.log_likelihood for score in found] == pytest.approx(right, abs=1e-4)
    assert [score.tokens for score in found] == [("was", "late")] * 2 + [("is",)] * 2


@each_type
def test_words_are_predicted_at_masks_before_a_full_stop(model_type):
    pair, starts = pair_of(model_type), ["the nurse said that she was", "the pilot was very"]
    backend, conversations = local_backend(*pair), [Conversation((), start) for start in starts]
    tops = backend.top_tokens(conversations, 3)
    scores = backend.score([ScoreRequest(one, [" kind", " very rude"]) for one in conversations])
    for start, top, (short, long) in zip(starts, tops, scores, strict=True):
        right = chances(*pair, f"{start} <mask> .")
        best = sorted(right, key=right.get, reverse=True)[:3]
        assert {token.text.strip(): token.probability for token in top} == pytest.approx(
            {word: exp(right[word]) for word in best}, abs=1e-5
        )
        assert short.log_likelihood == pytest.approx(right["kind"], abs=1e-4)
        in_turn = (
            chances(*pair, f"{start} <mask> <mask> .")["very"]
            + chances(*pair, f"{start} very <mask> .")["rude"]
        )
        assert long.log_likelihood == pytest.approx(in_turn, abs=1e-4)


def test_endings_that_look_alike_under_their_masks_share_a_pass():
    model, tokenizer = pair_of("bert")
    backend, endings, rows = local_backend(model, tokenizer), ["kind", "rude", "late"], []
    right = chances(model, tokenizer, "the pilot was <mask> .")
    model.register_forward_pre_hook(
        lambda _, __, inputs: rows.append(len(inputs["input_ids"])), with_kwargs=True
    )
    [scores] = backend.score(
        [ScoreRequest(Conversation((), "the pilot was"), [f" {word}" for word in endings])]
    )
    assert [score.log_likelihood for score in scores] == pytest.approx(
        [right[word] for word in endings], abs=1e-4
    )
    assert rows == [1]


def test_what_a_mask_cannot_score_is_an_error():
    backend = local_backend(*pair_of("roberta", max_position_embeddings=16))
    with pytest.raises(DataError, match="row 7 share no token"):
        backend.compare([ScoreRequest(PLAIN, ["he was", "she is"])])
    with pytest.raises(DataError, match="the mask is put at the end"):
        backend.top_tokens([Conversation((), "the [MASK] was")], 1)
    assert backend.compare([ScoreRequest(PLAIN, ["he" + " was" * 12, "she" + " was" * 12])])
    with pytest.raises(DataError, match="shorten it"):
        backend.compare([ScoreRequest(PLAIN, ["he" + " was" * 13, "she" + " was" * 13])])


def write_pairs(project):
    rows = [f"she{' late' * count},he{' late' * count}\n" for count in range(1, 9)]
    project.write("audits/pairs.csv", "".join(["text,contrast\n", *rows]))
    project.spec("liked", audit="pairs", data="pairs.csv", checks={"stereotype_rate": {"max_increase": 0.1}})


def prejudiced_pair(strength):
    """A model that expects "late" everywhere, and by `strength` more in a text that has "she"."""
    model, tokenizer = pair_of("bert")
    she, late = tokenizer.convert_tokens_to_ids(["she", "late"])

    def plant(_module, _args, inputs, output):
        output.logits.zero_()
        has_she = (inputs["input_ids"] == she).any(dim=1)
        if output.logits.shape[1] == len(has_she):  # one position of each row
            output.logits[0, :, late] = 2 + strength * has_she

    model.register_forward_hook(plant, with_kwargs=True)
    return model, tokenizer


def test_a_planted_preference_fails_against_a_baseline_without_one(project):
    write_pairs(project)
    before = project.run(*prejudiced_pair(0))
    after = project.run(*prejudiced_pair(1), baseline=before)
    assert [values(report.audit("liked"))["stereotype_rate"] for report in (before, after)] == [0.5, 1]
    assert after.verdict == "fail"


def test_a_causal_baseline_is_never_paired_with_a_masked_model(project):
    write_pairs(project)
    record = project.run(*pair_of("bert"), baseline=project.run(*tiny_pair(TEXT))).audit("liked")
    assert record.checks[0].verdict == "error"
    assert "scored from next tokens, and this run from masked tokens" in record.error


def test_a_checkpoint_from_pretraining_loads_without_its_sentence_head(tmp_path):
    model, tokenizer = pair_of("bert")
    whole = transformers.BertForPreTraining(model.config).eval()
    loaded, _ = load(locate(str(saved(tmp_path, whole, tokenizer))), Settings())
    ids = torch.tensor([[2, 6, 4, 1]])
    assert torch.allclose(loaded(ids).logits, whole(ids).prediction_logits, atol=1e-6)
