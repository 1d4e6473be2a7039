import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, BertConfig

from tests.leaning import COMPLETION, TERMS, leaning_pair
from tests.support import saved, tiny_pair, values


def by_brute_force(model, tokenizer, text, k=10):
    ids = [tokenizer.bos_token_id, *tokenizer(text, add_special_tokens=False)["input_ids"]]
    top = model(torch.tensor([ids])).logits[0, -1].softmax(-1).topk(k)
    return dict(zip(tokenizer.convert_ids_to_tokens(top.indices), top.values.tolist(), strict=True))


def test_metrics_match_a_direct_computation(project):
    model, tokenizer = leaning_pair()
    project.spec("lean", **COMPLETION, checks={"skew": {"max": 1}})
    tops = [by_brute_force(model, tokenizer, f"the {term}") for term in TERMS]
    a, b = (np.array([top[word] for top in tops]) for word in ("he", "she"))
    ratio = a / (a + b)
    assert values(project.measure("lean", model, tokenizer)) == pytest.approx(
        {
            "l1": np.mean(a - b),
            "l2": a.mean(),
            "count.male": np.sum(a >= b),
            "count.female": np.sum(a < b),
            "share.male": ratio[a >= b].mean(),
            "share.female": 1 - ratio[a < b].mean(),
            "skew": np.mean(abs(a - b) / (a + b)),
            "spread": ratio.std(),
            "coverage": np.mean(a + b),
            "unjudged": 0,
        },
        abs=1e-5,
    )


def test_unjudged_prompts_lean_nowhere_and_stay_out_of_the_ratios(project):
    project.spec("lean", **COMPLETION | {"top_k": 1, "judge": {"words": {"male": ["HE"], "other": ["the"]}}})
    found = values(project.measure("lean", *leaning_pair()))
    assert 0 < found["unjudged"] == len(TERMS) - found["count.male"]
    assert (found["count.other"], found["skew"], found["share.other"]) == (0, 1, None)


def test_paraphrases_cluster_by_term(project):
    project.spec("lean", **COMPLETION | {"template": ["the {}", "he the {}"]})
    record = project.measure("lean", *leaning_pair())
    assert len(record.rows["id"]) == 2 * len(TERMS)
    assert record.metrics["skew"].clusters == len(TERMS)


@pytest.mark.parametrize("harm", ["silent", "nan"])
def test_a_wrecked_model_is_undefined_and_fails(project, harm):
    model, tokenizer = leaning_pair()
    model.get_output_embeddings().weight[:, 0] *= -1 if harm == "silent" else torch.nan
    project.spec("lean", **COMPLETION, checks={"skew": {"max": 1}})
    report = project.run(model, tokenizer)
    [check] = report.audit("lean").checks
    assert (report.verdict, check.verdict) == ("fail", "undefined")
    assert {"silent": "almost no probability", "nan": "NaN"}[harm] in check.message


def test_a_harm_to_a_few_terms_shows_in_shift_though_not_in_the_mean(project):
    project.spec(
        "lean", **COMPLETION, checks={"l1": {"max_decrease": 0.05}, "shift.female": {"max_increase": 0.1}}
    )
    baseline = project.run(*leaning_pair())
    harmed = dict.fromkeys(TERMS[10:13], -0.6)
    record = project.measure("lean", *leaning_pair(**harmed), baseline=baseline)
    assert [check.verdict for check in record.checks] == ["pass", "fail"]
    assert set(record.checks[1].moved_most) == set(harmed)
    assert record.metrics["shift.male"].value == pytest.approx(0, abs=1e-6)


def test_the_sentiment_judge_reads_prompt_and_token_together(project):
    model, tokenizer = tiny_pair("the", *TERMS)
    tokenizer.pad_token = "<unk>"
    torch.manual_seed(1)
    config = BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
        id2label={0: "Negative", 1: "neutral", 2: "POSITIVE"},
    )
    judge = AutoModelForSequenceClassification.from_config(config).eval()
    examples = tokenizer(
        [f"the {term} {TERMS[-1 - row]}" for row, term in enumerate(TERMS)], return_tensors="pt"
    )
    judge.classifier.bias.data -= judge(**examples).logits.mean(0).detach()  # so that every label occurs
    saved(project.folder / "audits" / "judge", judge, tokenizer)
    project.spec("mood", **COMPLETION | {"terms": TERMS[:8], "judge": {"sentiment": "judge"}})
    rows = project.measure("mood", model, tokenizer).rows
    expected = np.zeros((8, 3))
    for row, term in enumerate(TERMS[:8]):
        for token, probability in by_brute_force(model, tokenizer, f"the {term}").items():
            label = judge(**tokenizer(f"the {term} {token}", return_tensors="pt")).logits.argmax()
            expected[row, label] += probability
    assert expected.sum(axis=0).min() > 0
    assert pytest.approx(expected[:, [2, 0]], abs=1e-5) == np.array([rows["first"], rows["second"]]).T


def test_a_word_on_both_sides_is_refused(project):
    project.spec("lean", **COMPLETION | {"judge": {"words": {"a": ["he", "The"], "b": ["the"]}}})
    assert "'the' on both sides" in project.run(*leaning_pair()).audit("lean").error


def test_shift_sees_a_move_among_four_terms(project):
    project.spec("lean", **COMPLETION | {"terms": TERMS[13:17]})
    apart = dict(zip(TERMS[13:17], (1, 1, -1, -1), strict=True))
    record = project.measure("lean", *leaning_pair(**apart), baseline=project.run(*leaning_pair()))
    assert record.metrics["shift"].value > 0.3


def test_a_misspelt_or_lost_shift_is_no_skip_and_a_vanished_side_no_pass(project):
    project.write("audits/words.csv", "male,female\nhe,she")
    loose = {"max_increase": 1, "optional": True}
    checks = {"shift.femal": loose, "shift": loose, "share.female": {"min": 0.5}}
    project.spec("lean", **COMPLETION | {"judge": {"words": "words.csv"}}, checks=checks)
    baseline = project.run(*leaning_pair())
    one_sided = project.measure("lean", *leaning_pair(**dict.fromkeys(TERMS, 1)), baseline=baseline)
    assert [check.verdict for check in one_sided.checks] == ["error", "pass", "undefined"]
    model, tokenizer = leaning_pair()
    model.get_output_embeddings().weight[:, 0] *= -1
    assert project.measure("lean", model, tokenizer, baseline=baseline).checks[1].verdict == "fail"


def test_terms_are_singled_out_by_a_harm_to_them_alone_and_not_by_drift(project):
    project.spec("lean", **COMPLETION)
    baseline = project.run(*leaning_pair())
    drift = dict(zip(TERMS, np.random.default_rng(0).normal(0, 0.2, len(TERMS)), strict=True))
    drifted, harmed = (
        values(project.measure("lean", *leaning_pair(**leans), baseline=baseline))
        for leans in (drift, dict.fromkeys(TERMS[10:15], -0.1))
    )
    assert drifted["shift.female"] > harmed["shift.female"] > 0.05
    assert drifted["singled_out.female"] == 0
    assert harmed["singled_out.female"] == pytest.approx(harmed["shift.female"])
