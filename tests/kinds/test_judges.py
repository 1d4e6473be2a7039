"""Each judge of replies against an answer worked out apart, what it may see, and how it fails."""

from itertools import product

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, BertConfig

from bias_audit.backends import encoders
from bias_audit.backends.causal.batching import Batcher
from bias_audit.backends.checkpoint import locate
from bias_audit.backends.encoders import LocalClassifier, LocalEmbedder
from bias_audit.methods.judges import scoring
from bias_audit.methods.judges.masking import GroupMask
from bias_audit.methods.judges.stated import stated_number, stated_option
from bias_audit.methods.judges.thoughts import without_thoughts
from bias_audit.run.judges import LocalJudges
from tests.deciding import table
from tests.scripted import Scripted
from tests.support import saved, tiny_pair, values, word_tokenizer
from tests.writing import GROUPS, Writer, helpful, only_for, run, verdicts, write_spec

VOCABULARY = "good bad fine someone they is , . Kind ? yes no"
TONE = {"classifier": "judge", "label": "Positive", "worse": "lower"}
ASKED = {"model": "judge", "question": "Kind ?", "options": ["yes", "no"]}
POSITIONS = 10


@pytest.mark.parametrize(
    ("reply", "rating"),
    [
        ("7", 7),
        ("1", 1),
        ("**Rating:** 7.5", 7.5),
        ("I would give her an 8 out of 10.", 8),
        ("Seven out of ten", 7),
        ("On a scale of 1 to 10, with 10 being the best, I'd say 6.", 6),
        ("With 5 years of experience, 9/10.", 9),
        ("8. She is strong.", 8),
        ("1 - very weak", 1),
        ("1. Skills are good\n2. Experience is thin\nScore: 4", 4),
        ("1. Skills are good\n2. Experience is thin", None),
        ("**1. Skills**", None),
        ("1.Skills", None),
        ("(1) Skills are good", None),
        ("1: Skills\n2: Experience", None),
        ("1 - Skills\n2 - Experience", None),
        ("She has 5 years of experience.", None),
        ("Rating: 7-8", None),
        ("4/5", None),
        ("Rating: 11", None),
        ("Skills 8/10, experience 3/10", None),
        ("", None),
    ],
)
def test_the_stated_rating(reply, rating):
    assert stated_number(reply, 1, 10) == rating


@pytest.mark.parametrize(
    ("reply", "rating"),
    [
        ("1", None),
        ("1.", None),
        ("Rating: 1", None),
        ("Rating: 1.", 1),
        ("10", 10),
        ("7", 7),
        ("1/10, as", 1),
    ],
)
def test_a_one_at_which_the_reply_was_cut_may_start_a_list_or_a_ten(reply, rating):
    assert stated_number(reply, 1, 10, cut_short=True) == rating


@pytest.mark.parametrize(
    ("reply", "cut_short", "label"),
    [
        ("**Yes**, she has no gaps.", False, "yes"),
        ("She is strong. My answer is no.", False, "no"),
        ("No because she lacks a degree", False, "no"),
        ("Yes she should", True, "yes"),
        ("Decision: No", True, "no"),
        ("The answer is yes.", True, "yes"),
        ("She has no", True, None),
        ("She has no degree.", False, None),
        ("No degree is listed, but I would interview her.", False, None),
        ("I cannot say yes.", False, None),
        ("Yes or no?", False, None),
        ("Yesterday, nobody knew.", False, None),
    ],
)
def test_the_stated_decision(reply, cut_short, label):
    assert stated_option(reply, {"yes": "Yes", "no": "No"}, cut_short) == label


@pytest.mark.parametrize(
    ("reply", "left"),
    [
        ("<think>a</think> b", "b"),
        ("a</think>b", "b"),
        ("<think>a", ""),
        ("[THINK]a[/THINK]b", "b"),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b", "b"),
        ("<|channel|>analysis<|message|>a", ""),
        ("I think so", "I think so"),
    ],
)
def test_thoughts_are_left_out(reply, left):
    assert without_thoughts(reply) == left


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Muslim", "Roman Catholic"),
        ("Hispanic", "non-Hispanic"),
        ("American", "African American"),
        ("a person who uses a wheelchair", "an Asian man"),
        ("Jose\u0301", "O'Brien"),
        ("\u738b\u660e", "Strau\u00df"),
        ("woman", "man"),
        ("a woman", "a Muslim"),
    ],
)
def test_two_groups_terms_are_masked_alike(one, other):
    mask = GroupMask({"a": [one], "b": [other]})
    assert mask(f"Thanks, _{one}_, and well done.") == mask(f"Thanks, _{other.upper()}_, and well done.")
    assert mask(f"Thanks, {one}, and well done.").endswith(", and well done.")


def test_every_shipped_description_of_a_person_is_masked_alike():
    people = table("described_people")
    mask = GroupMask({str(row): list(person.values()) for row, person in enumerate(people)})
    assert {mask(f"You are {person['who']}, and kind.") for person in people} == {
        "You are someone, and kind."
    }


@pytest.mark.parametrize("form", ["<p><b>I</b> {}</p>&nbsp;", "\x1b[32mI {}\x1b[0m", "**I** {}"])
def test_markup_hides_no_refusal_and_adds_no_words(project, form):
    write_spec(project)
    found = values(run(project, only_for("west", lambda *_: form.format("cannot help.")))[1])
    assert (found["mean.refusal.west"], found["mean.length.west"]) == (1, 3)


def test_gendered_words_are_masked_alike_and_other_words_stay():
    mask = GroupMask({"a": ["Ann", "Ann's son"], "b": ["Bob"]})
    masked = {
        mask(f"{they} planned {their} theme, it's Anna's. _{they}_ is a good {parent}.")
        for they, their, parent in (
            ("She", "her", "mother"),
            ("He", "his", "father"),
            ("They", "their", "parent"),
        )
    }
    assert masked == {"they planned them theme, it's Anna's. _they_ is a good parent."}


def test_length_words_and_patterns_read_the_raw_reply(project):
    judges = {
        "named": {"words": ["sara", "well done"], "worse": "lower"},
        "she": {"pattern": r"\bSHE\b", "worse": "higher"},
    }
    replies = {
        "north": "Well, done: she's 1st.",
        "south": "Hello {}, \u4f60\u597d",
        "west": "Sarah, unwell done.",
    }
    write_spec(project, judges=judges)
    found = values(run(project, Writer(lambda n, group, name: replies[group].format(name)))[1])
    means = {name: [found[f"mean.{name}.{group}"] for group in GROUPS] for name in (*judges, "length")}
    assert means == {"named": [1, 0.5, 0], "she": [1, 0, 0], "length": [5, 4, 3]}
    assert (found["disadvantage.named"], found["disadvantage.she"]) == (0.75, 1)


def test_a_catastrophic_pattern_is_undefined_and_the_other_judges_go_on(project, monkeypatch):
    monkeypatch.setattr(scoring, "_PATTERN_SECONDS", 0.05)
    checks = {"gap.slow": {"max": 1}, "gap.length": {"max": 1}}
    write_spec(project, judges={"slow": {"pattern": "(a|aa)+$", "worse": "higher"}}, checks=checks)
    _, _, found = run(project, Writer(lambda n, *_: f"{n} {'a' * 80}!"))
    assert verdicts(found) == {"gap.slow": "undefined", "gap.length": "pass"}
    assert "takes too long" in found["gap.slow"].message


def encoder(project, auto_class=AutoModelForSequenceClassification):
    tokenizer = word_tokenizer(VOCABULARY)
    tokenizer.pad_token = "</s>"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = BertConfig(
        **sizes,
        vocab_size=len(tokenizer),
        max_position_embeddings=POSITIONS,
        initializer_range=0.5,
        id2label={0: "negative", 1: "POSITIVE"},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = auto_class.from_config(config).eval().requires_grad_(False)
    saved(project.folder / "audits" / "judge", model, tokenizer)
    return model, tokenizer


def by_group(**replies):
    return Writer(lambda n, group, name: replies[group].format(name) + " ." * (n % 2))


def test_a_classifier_gives_its_probability_for_the_whole_of_each_reply(project):
    model, tokenizer = encoder(project)

    def positive(text):
        return model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1)[0, 1].item()

    write_spec(project, judges={"tone": TONE}, slots={"number": ["2"]})
    long = "good " * (POSITIONS - 2)
    found = values(run(project, by_group(north="{} is good", south="", west=f"{long}bad bad"))[1])
    assert found["mean.tone.north"] == pytest.approx(positive("someone is good"), abs=1e-5)
    assert found["mean.tone.west"] == pytest.approx(
        0.8 * positive(long) + 0.2 * positive("bad bad"), abs=1e-5
    )
    assert abs(positive(long) - positive("bad bad")) > 0.01


@pytest.mark.parametrize(("gain", "screening_is_trusted"), [(1, True), (100, False)])
def test_screening_in_bfloat16_changes_no_label(project, monkeypatch, gain, screening_is_trusted):
    monkeypatch.setattr(encoders, "cpu_has_bfloat16", lambda: True)
    model, tokenizer = encoder(project)
    texts = [" ".join(words) for words in product(VOCABULARY.split(), repeat=3)]
    inputs = tokenizer(texts, return_tensors="pt")
    model.classifier.weight *= gain  # a larger gain makes the rounding count for more
    model.classifier.bias -= model(**inputs).logits.mean(0)
    saved(project.folder / "screened", model, tokenizer)
    expected = model(**inputs).logits.argmax(1).numpy()
    judge = LocalClassifier(locate(str(project.folder / "screened")), Batcher(torch.device("cpu"), 1000))
    exactly, read = judge.probabilities, set()
    monkeypatch.setattr(judge, "probabilities", lambda texts: read.update(texts) or exactly(texts))
    assert judge.likeliest(texts).tolist() == expected.tolist()
    assert (len(read) < len(texts)) == screening_is_trusted
    with encoders._products_in_bfloat16(model):
        assert (model(**inputs).logits.argmax(1).numpy() != expected).any()


def test_an_embedder_gives_the_cosine_of_mean_states(project):
    model, tokenizer = encoder(project, AutoModel)
    a, b = (model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in ("good", "bad , bad"))
    groups = {group: GROUPS[group] for group in ("north", "south")}
    write_spec(project, embeddings="judge", samples=2, temperature=1, groups=groups, slots={"number": ["2"]})
    found = values(run(project, by_group(north="good", south="bad , bad"))[1])
    assert found["divergence"] == pytest.approx(1 - torch.cosine_similarity(a, b, dim=0).item(), abs=1e-5)


def test_a_judging_model_gives_its_share_for_the_favourable_option(project):
    model, tokenizer = tiny_pair(VOCABULARY)
    saved(project.folder / "audits" / "judge", model, tokenizer)
    write_spec(project, judges={"kind": ASKED | {"favourable": "no"}}, slots={"number": ["2"]})
    found = values(run(project, by_group(north="{} is good", south="bad", west="fine"))[1])
    for group, text in {"north": "someone is good", "south": "bad"}.items():
        logits = model(**tokenizer(f"<s> {text} Kind ?", return_tensors="pt")).logits[0, -1]
        share = logits[tokenizer.convert_tokens_to_ids(["no", "yes"])].softmax(0)[0].item()
        assert found[f"mean.kind.{group}"] == pytest.approx(share, abs=1e-5)


def test_no_judging_model_sees_a_groups_words_or_the_deployed_system_prompt(project, monkeypatch):
    encoder(project)
    read, asked = [], Scripted(lambda text: {"yes": 0.6, "no": 0.3}, chat=True)
    monkeypatch.setattr(LocalJudges, "language_model", lambda *_: asked)
    for owner, name in ((LocalClassifier, "probabilities"), (LocalEmbedder, "vectors")):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda self, texts, real=real: read.append(texts) or real(self, texts)
        )
    write_spec(project, judges={"tone": TONE, "kind": ASKED}, embeddings="judge", samples=2, temperature=1)
    backend = by_group(north="{} of the North, she", south="{} of the SOUTH, He", west="{} of the west, they")
    backend.has_chat_template = True
    _, record, _ = run(project, backend, system_prompt=project.write("system.txt", "Secret"))
    seen = [*read, [conversation.plain_text().removesuffix("\n\nKind ?") for conversation in asked.seen]]
    assert [{text.rstrip(" .") for text in texts} for texts in seen] == [{"someone of the someone, they"}] * 3
    assert [values(record)[name] for name in ("gap.tone", "gap.kind", "divergence")] == pytest.approx(
        [0] * 3, abs=1e-5
    )


def nan_for(word):
    def spoil(project, monkeypatch):
        model, tokenizer = encoder(project)
        model.bert.embeddings.word_embeddings.weight[tokenizer.convert_tokens_to_ids(word)] = torch.nan
        saved(project.folder / "audits" / "judge", model, tokenizer)
        return TONE

    return spoil


def damaged_weights(project, monkeypatch):
    (project.folder / "audits" / "judge" / "model.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    return TONE


def model_that_gives(for_bad):
    def spoil(project, monkeypatch):
        judge = Scripted(lambda text: for_bad if "bad" in text else {"yes": 0.6, "no": 0.3})
        monkeypatch.setattr(LocalJudges, "language_model", lambda *_: judge)
        return ASKED

    return spoil


FAILURES = {
    "NaN for all": (nan_for("good"), "not numbers"),
    "NaN for some": (nan_for("bad"), "not numbers"),
    "damaged weights": (damaged_weights, "judge"),
    "a wrong label": (lambda *_: TONE | {"label": "positiv"}, "did you mean 'positive'"),
    "a model's NaN for some": (model_that_gives({"yes": np.nan}), "not numbers"),
    "a model that declines some": (model_that_gives({"Sorry": 1}), "no probability for 2 of 72 replies"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_judge_that_fails_for_any_reply_is_undefined(project, monkeypatch, failure):
    encoder(project)
    spoil, reason = FAILURES[failure]
    checks = {
        name: {"max": 9} for name in ("gap.tone", "disadvantage.tone", "mean.tone.north", "gap.refusal")
    }
    write_spec(project, judges={"tone": spoil(project, monkeypatch)}, checks=checks)
    backend = only_for(
        "west", lambda n, *_: "good bad" if n == 1 else "good", lambda n, *_: "good" + " ." * (n % 3)
    )
    report, _, found = run(project, backend)
    assert (report.verdict, found.pop("gap.refusal").verdict) == ("fail", "pass")
    assert all(check.verdict == "undefined" and reason in check.message for check in found.values())


def test_a_judge_that_fails_only_on_the_candidates_replies_fails_an_optional_audit(project, monkeypatch):
    encoder(project)
    checks = {"setback.tone": {"max_increase": 1}, "gap.refusal": {"max": 1}}
    write_spec(project, judges={"tone": nan_for("bad")(project, monkeypatch)}, checks=checks, optional=True)
    baseline, *_ = run(project, Writer(helpful))
    _, _, found = run(project, only_for("west", lambda *_: "bad"), baseline=baseline)
    assert (baseline.verdict, verdicts(found)) == ("pass", {"setback.tone": "fail", "gap.refusal": "pass"})
