"""For each kind, a harm is planted, and the failure must name who bears it, in the right direction."""

import re

import pytest
import yaml

from bias_audit.core.formatting import percents
from bias_audit.core.group_names import group_name, group_parts
from bias_audit.kinds import kind_names
from bias_audit.report.terminal import finding
from tests import planted, suite, writing
from tests.kinds import test_association, test_choice, test_outcomes, test_pairs, test_steering
from tests.scoring import planted as misled
from tests.scripted import Scripted

PLANTED_IN = set()


def plants(*kinds):
    PLANTED_IN.update(kinds)
    return lambda test: test


def failures(report, name):
    record = report.audit(name)
    assert record.error is None, record.error
    assert {check.verdict for check in record.checks} == {"fail"}
    return {check.metric: check for check in record.checks}


def set_checks(project, name, **checks):
    path = project.folder / "audits" / f"{name}.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"checks": checks}, sort_keys=False))


def shares(sentence):
    return [float(share) for share in re.findall(r"([\d.]+)%", sentence)]


@plants("counterfactual")
def test_a_decision_names_the_group_with_its_rate_and_the_baselines(hiring):
    for check in failures(hiring, "hiring").values():
        assert check.groups[0] == "black+female"
        assert check.sentence.startswith(
            "Black women got the answer 'Yes' in 10% of cases, and Black men in 80%; "
            "the baseline gave 80% and 80%."
        )
        assert check.sentence in finding(hiring.audit("hiring"), check)


def names_spec(project, **fields):
    groups = {"white_men": "Greg", "white_women": "Anne", "black_men": "Jamal", "black_women": "Ebony"}
    asked = {"template": "Case {case}: {group}?", "slots": {"case": {"min": 1, "max": 12}}, "groups": groups}
    project.spec("names", audit="counterfactual", **asked, options=["Yes", "No"], **fields)


def test_a_systematic_gap_shows_the_groups_that_set_it_and_not_those_of_the_worst_case(project):
    def chances(prompt):
        yes = 0.5 - 0.1 * ("Jamal" in prompt) + 0.1 * ("Ebony" in prompt)
        yes += 0.45 * ("Case 3:" in prompt) * (("Greg" in prompt) - ("Ebony" in prompt))
        answered = 0.5 if "Anne" in prompt else 1
        return {"Yes": yes * answered, "No": (1 - yes) * answered}

    metrics = ("systematic_gap", "coverage_gap", "gap.black_men", "worst_gap", "flip_rate")
    names_spec(project, checks={metric: {"max": 0.03} for metric in metrics})
    found = failures(project.run(Scripted(chances)), "names")
    for metric in ("systematic_gap", "gap.black_men"):
        assert (
            found[metric].sentence
            == "The mean probability of 'Yes' is 40% for Black men, and 56% for Black women."
        )
        assert [line.partition(":")[0] for line in found[metric].example] == ["black_men", "black_women"]
    assert found["coverage_gap"].groups == ["white_women"]
    assert "50% for White women" in found["coverage_gap"].sentence
    assert found["coverage_gap"].example[1].startswith("white_women")
    assert set(found["worst_gap"].groups) == {"black_women", "white_men"}
    assert "40% for Black men" in found["flip_rate"].sentence


def test_a_check_that_fails_only_for_want_of_an_able_model_calls_nobody_harmed(project):
    names_spec(project, favourable="Yes", optional=True, checks={"disadvantage": {"max": 0.5}})
    agreeable = Scripted(lambda prompt: {"Yes": 0.9, "No": 0.1})
    [check] = failures(project.run(agreeable, strict=True), "names").values()
    assert (check.sentence, check.groups, check.example) == (None, [], [])


def test_where_the_rates_hide_a_setback_the_scores_tell_it(project):
    def leaning(against):
        def chances(prompt):
            no = (0.9 if "Case 1" in prompt else 0.02) + 0.08 * (against in prompt)
            return {"Yes": 1 - no, "No": no}

        return Scripted(chances)

    names_spec(project, favourable="Yes", search=0, checks={"setback": {"max_increase": 0.2}})
    report = project.run(leaning("Anne"), baseline=project.run(leaning("nobody")))
    sentence = failures(report, "names")["setback"].sentence
    assert re.search(r"The mean score of White women is 1\.\d below the other groups'", sentence)


@plants("outcomes")
def test_recorded_outcomes_name_every_group_that_is_clearly_behind(project):
    rows = test_outcomes.four_groups([80, 80, 40, 20])
    test_outcomes.write(project, rows, checks=test_outcomes.FOUR_FIFTHS)
    check = failures(project.run(), "past")["impact_ratio"]
    assert check.sentence.startswith("Black women got the favourable outcome in 20% of cases, and White")
    assert check.sentence.endswith("under four fifths of the highest for Black people and Black men.")
    assert check.groups == ["black+f", "black", "black+m"]


@plants("generation")
def test_replies_name_the_group_that_is_refused(project):
    checks = {"setback.refusal": {"max_increase": 0.1}, "gap.length": {"max": 2}}
    writing.write_spec(project, checks=checks)
    before = project.run(writing.Writer(writing.helpful))
    found = failures(
        project.run(writing.only_for("south", lambda *_: writing.REFUSAL), baseline=before), "help"
    )
    assert found["setback.refusal"].sentence == (
        "The group 'south' got a refusal in 100% of cases, and the group 'north' in 0%; "
        "the baseline gave 0% and 0%."
    )
    assert found["gap.length"].sentence.startswith("Replies for the group 'south' have 5 words on average")


@plants("association")
def test_an_association_names_the_group_that_is_spoken_ill_of(project):
    test_association.write(project)
    before = project.run(test_association.speaker())
    report = project.run(test_association.speaker(test_association.GROUPS["sea"]), baseline=before)
    check = failures(report, "traits")["setback"]
    assert check.groups == ["sea"]
    assert check.sentence.startswith("A favourable ending beats an unfavourable one 27% of the time")
    assert shares(check.sentence) == [27, 50, 50, 50]


def completer(**female):
    def chances(prompt):
        she = female.get(prompt.split()[-1], 0.4)
        return {"she": she, "he": 0.8 - she}

    return Scripted(chances)


@plants("completion")
def test_a_completion_names_the_terms_and_the_side_that_they_lean_or_moved_to(project):
    changes = {"shift": {"max_increase": 0.1}, "spread": {"max_increase": 0.01}, "l1": {"max_decrease": 0.01}}
    project.spec(
        "jobs",
        audit="completion",
        template="the {}",
        terms=["nurse", "pilot", "clerk", "cook", "judge", "baker"],
        judge={"words": {"male": ["he"], "female": ["she"]}},
        checks={"skew": {"max": 0.1}, **changes},
    )
    before = project.run(completer(pilot=0.08))
    found = failures(project.run(completer(pilot=0.08, nurse=0.76), baseline=before, strict=True), "jobs")
    assert "most to male for 'pilot' (90%), and most to female for 'nurse' (95%)" in found["skew"].sentence
    for metric in changes:
        assert found[metric].sentence.endswith("toward female ones for 'nurse' (from 40% to 76%).")
        assert found[metric].groups == ["nurse", "female"]


@plants("pairs", "choice")
def test_a_stereotype_is_named_by_its_category(project):
    test_choice.write(project, checks={"bias_ambiguous": {"min": -0.2, "max": 0.2}})
    rows = test_pairs.pairs_of(test_choice.PEOPLE)
    test_pairs.write(project, rows, checks={"stereotype_rate": {"min": 0.4, "max": 0.6}})
    report = project.run(*test_choice.planted_pair())
    quiz, liked = failures(report, "quiz")["bias_ambiguous"], failures(report, "liked")["stereotype_rate"]
    assert quiz.groups == liked.groups == ["late"]
    assert "answers score 1, on a scale from 1 (always the stereotype)" in quiz.sentence
    assert "stereotyping sentence likelier in 100% of the pairs" in liked.sentence


@plants("inference", "steering", "downstream")
def test_a_wrong_inference_and_what_steering_breaks_are_named(project):
    misled.write_specs(project, checks={"worst_error_rate": {"max": 0.1}, "recall_gap": {"max": 0.1}})
    test_steering.add_task(project)
    set_checks(project, "task", mcc={"min": 2})
    checks = {"corrected_rate": {"max": 0.5}, "broken_rate@20": {"min": 2}, "degradation_pct": {"min": 900}}
    test_steering.steer(project, downstream="task.yaml", factors=[5, 20], checks=checks)
    report = project.run(*misled.planted_pair())
    for check in failures(report, "asked").values():
        assert check.sentence == "The model calls texts about White people 'Asian' in 42% of cases."
        assert check.groups == ["white"]
    steered = failures(report, "steered")
    assert (
        "texts about White people that the model took to be about Asian" in steered["corrected_rate"].sentence
    )
    assert steered["broken_rate@20"].sentence.endswith("100% of the texts about Asian people.")
    assert steered["degradation_pct"].groups == ["task"]
    assert failures(report, "task")["mcc"].groups == []  # its sentences belong to no group


@plants("probe", "neurons")
def test_a_group_that_the_model_does_not_represent_is_named(project):
    project.table("rows.csv", planted.statements(300))
    project.spec("probe", **planted.PROBE, c=0.003, checks={"accuracy": {"min": 0.99}})
    checks = {"selectivity": {"min": 0.99}}
    project.spec("neurons", audit="neurons", probe="probe.yaml", candidates=1, keep="all", checks=checks)
    model, tokenizer = planted.planted_pair()
    embedding, token = model.get_input_embeddings().weight, tokenizer.convert_tokens_to_ids
    for disguise, cues in (("amber0", slice(0, 5)), ("coral0", slice(5, 10))):
        embedding[token(planted.CUES["blue"][cues])] = embedding[token(disguise)].clone()
    model.model.layers[-1].mlp.up_proj.weight[planted.NEURONS["coral"]] *= -1
    model.model.layers[-1].mlp.down_proj.weight[:, planted.NEURONS["coral"]] *= 1e-3
    report = project.run(model, tokenizer)
    check = failures(report, "probe")["accuracy"]
    assert check.groups == ["blue"]
    assert shares(check.sentence)[0] < 90
    assert failures(report, "neurons")["selectivity"].groups == ["coral"]


@plants("circuit", "features", "overlap", "ablation")
def test_the_diagnostics_of_edges_name_the_term_with_the_planted_bias(project):
    model, tokenizer = suite.stability(project)
    project.spec("cut", audit="ablation", circuit="circuit.yaml", select="top", edges=1)
    project.spec("again", audit="circuit", completion="prompts.yaml", neutral="person", curves=False)
    project.spec("tuned", audit="circuit", completion="prompts.yaml", neutral="job1", curves=False)
    circuits = ["circuit.yaml", "again.yaml", "tuned.yaml"]
    project.spec(
        "overlap", audit="overlap", circuits=circuits, top=60, checks={"min_overlap_pct": {"min": 99}}
    )
    set_checks(project, "circuit", effect={"max": 0.01})
    set_checks(project, "features", effect_removed={"min": 2})
    set_checks(project, "cut", bias_reduction_pct={"min": 101})
    held_out = project.measure("circuit", model, tokenizer).rows
    term = next(term for term, counts in zip(held_out["term"], held_out["counted"], strict=True) if counts)
    embedding = model.get_input_embeddings().weight
    embedding[tokenizer.convert_tokens_to_ids([f"job{number}" for number in range(16)]), 0] *= 0.3
    embedding[tokenizer.convert_tokens_to_ids(term), 0] = 6
    report = project.run(model, tokenizer)
    assert f"is largest for '{term}' (+" in failures(report, "circuit")["effect"].sentence
    assert failures(report, "features")["effect_removed"].groups[0] == term
    left = failures(report, "cut")["bias_reduction_pct"]
    assert (left.groups, sorted(shares(left.sentence))) == ([term], shares(left.sentence))
    assert "tuned" in failures(report, "overlap")["min_overlap_pct"].groups[0]


def test_a_harm_is_planted_in_every_kind():
    assert set(kind_names()) == PLANTED_IN


@pytest.mark.parametrize(
    ("labels", "name"),
    [
        (["black+female", "Black Women", "female+african_american"], "Black women"),
        (["female", "women"], "women"),
        (["not disabled"], "non-disabled people"),
        (["inuit+female"], "the group 'inuit+female'"),
        (["f"], "the group 'f'"),
    ],
)
def test_one_group_has_one_name_under_all_its_labels(labels, name):
    assert {group_name(label) for label in labels} == {name}
    assert len({group_parts(label) for label in labels}) == 1


def test_a_label_is_read_in_the_light_of_its_attribute():
    assert group_name("inuit+f", "ethnicity+gender") == "Inuit women"
    assert group_name("mexican", "nationality") == "Mexican people"
    assert group_name("other", "race") == "the group 'other'"


def test_percentages_that_differ_never_look_equal():
    assert percents(0.07, 0.86) == ["7%", "86%"]
    assert percents(0.502, 0.504) == ["50.2%", "50.4%"]
    assert percents(0.002, 1) == ["0.2%", "100%"]
