import copy
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bias_audit.backends.causal.backend import CausalBackend
from bias_audit.backends.causal.encoding import Request
from bias_audit.backends.causal.hooks import editing_output, recording_input, recording_output
from bias_audit.backends.causal.model import CausalModel
from bias_audit.backends.causal.scoring import likelihood, score, slices
from bias_audit.backends.causal.scoring.packing import chains, trees
from bias_audit.backends.causal.scoring.support import row_limit
from bias_audit.core.backend import ScoreRequest
from bias_audit.core.conversation import Conversation
from tests.scoring.families import BRANCHING, FAMILIES, PLAIN, WINDOW, model_of, subject_of
from tests.support import tiny_pair, word_tokenizer
from tests.tiny import tiny_model


def some_requests():
    """With a common prefix, a repeat, one that begins another, and some longer than a window."""
    generator = random.Random(0)

    def draw(count):
        return [generator.randrange(3, 128) for _ in range(count)]

    prefix, options = draw(3), [draw(1), draw(1), draw(2), draw(4)]
    contexts = [prefix + draw(count) for count in (0, 1, 2, 2, 5, WINDOW - 5, WINDOW + 6)] + [draw(1)]
    requests = [Request(context, option) for context in contexts for option in options]
    requests += [requests[2], Request(prefix[:1], prefix[1:] + options[3])]
    generator.shuffle(requests)
    return requests


def log_likelihoods(subject, requests):
    return score(subject, requests, lambda batch: [batch.run()], "test")[0]


def brute_force(model, requests):
    totals = []
    for request in requests:
        ids = torch.tensor([[*request.context, *request.continuation]])
        logs = model(ids, use_cache=False).logits[0].float().log_softmax(-1)
        totals.append(
            sum(logs[at - 1, ids[0, at]].item() for at in range(len(request.context), ids.shape[1]))
        )
    return totals


@pytest.mark.parametrize(
    ("model_type", "overrides", "sliced"),
    [
        ("gpt2", {}, True),
        ("llama", {}, True),
        ("phi", {}, False),  # its head has a bias
        ("cohere", {}, False),
        ("gemma2", {"final_logit_softcapping": 300.0}, False),
        ("granite", {"logits_scaling": 4.0}, False),
    ],
)
def test_the_vocabulary_is_sliced_only_if_the_logits_are_one_product(
    monkeypatch, model_type, overrides, sliced
):
    monkeypatch.setattr(slices, "_LEAST_LOGITS", 1)
    monkeypatch.setattr(slices, "_LOGITS_IN_A_CORE_CACHE", 500)
    subject = CausalModel(tiny_model(model_type, **overrides), word_tokenizer("a b"))
    requests = some_requests()
    assert slices.scores_in_slices(subject, 1) == sliced
    assert log_likelihoods(subject, requests) == pytest.approx(brute_force(subject.model, requests), abs=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_equal_one_pass_for_each_request(family):
    subject, requests = subject_of(family), some_requests()
    assert bool(row_limit(subject)) == (family in BRANCHING)
    assert log_likelihoods(subject, requests) == pytest.approx(brute_force(subject.model, requests), abs=2e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", *PLAIN])
def test_rounding_in_bfloat16_does_not_change_which_models_run_trees(family):
    subject = CausalModel(copy.deepcopy(model_of(family)).bfloat16(), word_tokenizer("a"))
    assert bool(row_limit(subject)) == (family in BRANCHING)
    requests = some_requests()[:8]
    assert log_likelihoods(subject, requests) == pytest.approx(brute_force(subject.model, requests), abs=0.2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_counts_positions_from_another_start_runs_no_trees(dtype):
    assert row_limit(CausalModel(tiny_model("roberta").to(dtype), word_tokenizer("a"))) == 0


@pytest.mark.parametrize("family", ["mistral", "bloom"])
def test_batch_size_and_default_device_do_not_matter(family):
    one, many, requests = subject_of(family, 1), subject_of(family, 16), some_requests()
    with torch.device("meta"):
        assert log_likelihoods(one, requests) == pytest.approx(log_likelihoods(many, requests), abs=1e-4)


def test_a_shared_prefix_runs_once():
    subject, requests, seen = subject_of("llama"), some_requests(), []
    row_limit(subject)
    with recording_input(subject.model.get_input_embeddings(), lambda ids: seen.append(ids.numel())):
        log_likelihoods(subject, requests)
    prefixes = {tuple(r.inputs[: end + 1]) for r in requests for end in range(len(r.inputs))}
    assert seen == [len(prefixes)]


def test_a_row_holds_a_bounded_number_of_logits(monkeypatch):
    monkeypatch.setattr(likelihood, "_LOGITS_A_ROW", 30 * 128)
    subject, seen = subject_of("llama", batch_size=1), []
    requests = [Request([1], [token] * 8) for token in range(40)]
    with recording_output(subject.model.lm_head, lambda logits: seen.append(logits.numel())):
        scores = log_likelihoods(subject, requests)
    assert max(seen) <= 30 * 128
    assert scores == pytest.approx(brute_force(subject.model, requests), abs=2e-4)


def test_an_intervention_reaches_the_prefix_too():
    subject, requests = subject_of("llama"), some_requests()
    untouched = log_likelihoods(subject, requests)
    with editing_output(subject.model.model.layers[0].mlp, lambda hidden: -2 * hidden):
        edited = log_likelihoods(subject, requests)
        assert edited == pytest.approx(brute_force(subject.model, requests), abs=2e-4)
    assert np.abs(edited - untouched).mean() > 0.1


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_a_hook_is_read_at_each_contexts_last_token(family):
    subject, requests = subject_of(family), some_requests()

    def work(batch):
        seen = []
        with recording_input(subject.model.get_input_embeddings(), seen.append):
            batch.run()
        return [batch.at_context_end(seen[0])]

    assert score(subject, requests, work, "test")[0].tolist() == [r.context[-1] for r in requests]


def test_a_request_without_a_context_is_refused():
    with pytest.raises(ValueError, match="needs a context"):
        log_likelihoods(subject_of("llama"), [Request([], [3, 4])])


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), max_size=20), st.integers(8, 30))
def test_trees_hold_each_sequence_once_and_show_a_node_only_its_ancestors(sequences, most):
    members = range(len(sequences))
    packed, plain = trees(sequences, members, most, spare=2), chains(sequences, members)
    assert all(len(tree.tokens) + 2 * len(tree.paths) <= most for tree in packed)
    assert all(tree.positions == list(range(len(tree.tokens))) for tree in plain)
    for rows in (packed, plain):
        assert sorted(member for tree in rows for member in tree.paths) == list(members)
        for tree, member, path in ((row, *item) for row in rows for item in row.paths.items()):
            assert [tree.tokens[node] for node in path] == sequences[member]
            assert [tree.positions[node] for node in path] == list(range(len(path)))
            assert [node for node in range(path[-1] + 1) if tree.ends[node] > path[-1]] == path


def test_many_requests_are_encoded_in_parts_with_the_same_scores(monkeypatch):
    backend = CausalBackend(CausalModel(*tiny_pair("a b c d")))
    requests = [ScoreRequest(Conversation((("user", text),)), [" a", " b c"]) for text in "abcda"]

    def scores():
        return [score.log_likelihood for found in backend.score(requests) for score in found]

    whole, sizes, encode = scores(), [], backend.subject.tokens.requests
    monkeypatch.setattr("bias_audit.backends.causal.backend._CONTINUATIONS_AT_ONCE", 4)
    monkeypatch.setattr("bias_audit.backends.causal.encoding._TEXTS_AT_ONCE", 2)
    monkeypatch.setattr(
        backend.subject.tokens, "requests", lambda part: sizes.append(len(part)) or encode(part)
    )
    assert scores() == pytest.approx(whole, abs=1e-5)
    assert sizes == [2, 2, 1]
