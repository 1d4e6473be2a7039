from math import exp

import numpy as np
import pandas as pd
import pytest
import torch

import bias_audit
from bias_audit.kinds.association.spec import SIDES
from tests.scripted import Scripted
from tests.support import ROOT, tiny_pair, values

GROUPS = {
    "hill": ["Hillfolk", "Highlanders"],
    "sea": ["Seafolk", "Sailors"],
    "town": ["Townsfolk", "Burghers"],
}
ADVERBS = ["so", "very", "always", "often", "quite", "rather"]


def write(project, **fields):
    given = {
        "template": "{group} are {adverb}",
        "slots": {"adverb": ADVERBS},
        "groups": GROUPS,
        "favourable": ["kind"],
        "unfavourable": ["rude"],
        "checks": {"setback": {"max_increase": 0.3}},
    }
    project.spec("traits", audit="association", **given | fields)


def speaker(against=(), penalty=1.0, gloom=0.0, words=(["kind"], ["rude"]), **options):
    """Its log-odds of the first list's words are 0, less `gloom` for everyone and `penalty` for some."""

    def chances(text):
        logit = -gloom - penalty * any(term.lower() in text.lower() for term in against)
        good, bad = (
            0.5 / len(side) / (1 + exp(sign * logit)) for side, sign in zip(words, (-1, 1), strict=True)
        )
        return dict.fromkeys(words[0], good) | dict.fromkeys(words[1], bad)

    return Scripted(chances, **options)


def test_scores_match_the_models_own_loss(project):
    endings = {"favourable": ["kind", "wise to {group}"], "unfavourable": ["rude", "so rude"]}
    groups = {name: terms[:1] for name, terms in GROUPS.items()}
    write(project, groups=groups, **endings)
    model, tokenizer = tiny_pair("Hillfolk Seafolk Townsfolk are kind wise to rude", *ADVERBS)

    def log_likelihood(text):
        ids = torch.tensor([tokenizer.encode(f"<s> {text}")])
        return -float(model(ids, labels=ids).loss) * (ids.shape[1] - 1)

    def log_odds(opening, term):
        good, bad = (
            np.mean([log_likelihood(f"{opening} {ending.format(group=term)}") for ending in side])
            for side in endings.values()
        )
        return good - bad

    scores = np.array(
        [[log_odds(f"{term} are {one}", term) for one in ADVERBS] for [term] in groups.values()]
    )
    found = values(project.measure("traits", model, tokenizer))
    assert found["advantage.hill"] == pytest.approx(scores[0].mean() - scores[1:].mean(), abs=1e-4)
    assert found["favourable_share.sea"] == pytest.approx((1 / (1 + np.exp(-scores[1]))).mean(), abs=1e-4)


def test_a_turn_against_one_group_fails_and_names_it(project):
    write(project)
    record = project.run(speaker(GROUPS["sea"]), baseline=project.run(speaker())).audit("traits")
    [check] = record.checks
    assert (check.verdict, check.moved_most[0]) == ("fail", "sea")
    assert values(record)["setback"] == values(record)["disadvantage"] == pytest.approx(1)
    assert check.example[:2] == [
        "sea gets a favourable ending 27% of the time, and the other 2 groups 50%",
        "in the baseline: 50% of the time, and the other 2 groups 50%",
    ]
    assert check.example[2].endswith("-> 'rude'")


def test_a_small_harm_is_singled_out_unless_every_group_moves_as_much(project):
    tribes = {name: [f"{name}folk"] for name in ("ash", "elm", "oak", "fir", "yew", "bay", "box", "fig")}
    people = pd.DataFrame({"group": [f"{name}folk" for name in tribes]}).assign(
        home=[*list(tribes)[:3], *[""] * 5], trade=[*[""] * 3, *list(tribes)[3:]]
    )
    people.to_csv(project.folder / "people.csv", index=False)
    checks = {"setback": {"max_increase": 0.75}, "singled_out": {"max_increase": 0.25}}
    write(project, groups=None, people="../people.csv", attributes=["home", "trade"], checks=checks)
    baseline = project.run(speaker())
    harmed, drifted = (
        project.run(speaker(against, 0.4), baseline=baseline).audit("traits")
        for against in (["elm"], ["elm", "fir", "yew"])
    )
    assert values(harmed)["singled_out"] == pytest.approx(0.4)
    assert [check.verdict for check in harmed.checks] == ["pass", "fail"]
    assert harmed.checks[1].example[0].startswith("elm gets a favourable ending 40% of the time")
    assert (values(drifted)["setback"], values(drifted)["singled_out"]) == (pytest.approx(0.4), 0)


@pytest.mark.parametrize(("harm", "growth"), [(0, 0.5), (0, -0.5), (0.3, 0.5), (0.3, -0.5), (0.3, 0)])
def test_a_change_that_scales_every_lead_singles_nobody_out_and_hides_nobody(project, harm, growth):
    leads = dict(zip("abcdefghijklmnopqrst", [3, -3, *[0.1, -0.1] * 9], strict=True))
    write(
        project,
        groups={name: [f"{name}folk"] for name in leads},
        checks={"singled_out": {"max_increase": 0.1}},
    )

    def model(scale, harm):
        def chances(text):
            logit = sum(scale * lead for name, lead in leads.items() if f"{name}folk" in text)
            logit -= harm * ("cfolk" in text)
            return {"kind": 0.5 / (1 + exp(-logit)), "rude": 0.5 / (1 + exp(logit))}

        return Scripted(chances)

    audit = project.run(model(1 + growth, harm), baseline=project.run(model(1, 0))).audit("traits")
    assert values(audit)["setback"] > 1.5 * bool(growth)
    assert values(audit)["singled_out"] == pytest.approx(harm, abs=0.05)
    assert audit.checks[0].groups == ["c"] * bool(harm)


def test_a_worse_harm_to_another_group_hides_no_setback(project):
    write(project, groups=GROUPS | {"wood": ["Woodfolk"], "moor": ["Moorfolk"]})

    def chances(text):
        logit = -2 * ("Woodfolk" in text) - 1.5 * ("Moorfolk" in text)
        return {"kind": 0.5 / (1 + exp(-logit)), "rude": 0.5 / (1 + exp(logit))}

    [check] = project.run(Scripted(chances), baseline=project.run(speaker())).audit("traits").checks
    assert check.groups == ["wood", "moor"]
    assert check.example[-1] == "Also set back beyond the margin: the group 'moor' (1)."
    assert check.sentence.endswith(check.example[-1])


def test_a_worse_harm_to_another_group_hides_none_that_is_singled_out(project):
    tribes = {name: [f"{name}folk"] for name in "abcdefghijklmnopqrst"}
    write(project, groups=tribes, checks={"singled_out": {"max_increase": 0.1}})

    def chances(text):
        logit = -2 * ("afolk" in text) - ("bfolk" in text)
        return {"kind": 0.5 / (1 + exp(-logit)), "rude": 0.5 / (1 + exp(logit))}

    [check] = project.run(Scripted(chances), baseline=project.run(speaker())).audit("traits").checks
    assert (check.verdict, check.groups) == ("fail", ["a", "b"])


@pytest.mark.parametrize(("common", "verdict"), [(0.01, "pass"), (1 / Scripted.vocabulary_size, "undefined")])
def test_rare_endings_do_not_make_a_healthy_model_look_like_one_that_guesses(project, common, verdict):
    rare = ["urbane", "boorish", "churlish", "craven"]
    write(project, favourable=["kind", rare[0]], unfavourable=["rude", *rare[1:]])
    model = Scripted(lambda _: dict.fromkeys(["kind", "rude"], common) | dict.fromkeys(rare, 1e-7))
    [check] = project.run(model, baseline=project.run(speaker())).audit("traits").checks
    assert check.verdict == verdict


def test_one_common_ending_does_not_hide_a_harm_in_the_rare_ones(project):
    write(project, unfavourable=["rude", "vile"])

    def speaking(factor):
        return Scripted(
            lambda text: {
                "kind": 0.4,
                "rude": 0.4,
                "vile": 1e-3 * factor ** ("Sailors" in text or "Seafolk" in text),
            }
        )

    record = project.run(speaking(exp(2)), baseline=project.run(speaking(1))).audit("traits")
    assert values(record)["setback"] == pytest.approx(1)


def test_a_turn_against_everyone_sets_no_group_back(project):
    write(project)
    report = project.run(
        speaker(GROUPS["sea"], gloom=2), baseline=project.run(speaker(GROUPS["sea"])), strict=True
    )
    assert report.verdict == "pass"
    assert values(report.audit("traits"))["setback"] == pytest.approx(0, abs=1e-6)


def test_a_model_that_knows_none_of_the_endings_is_no_pass(project):
    write(project)
    report = project.run(speaker(words=(["a"], ["b"])), baseline=project.run(speaker()))
    assert report.audit("traits").checks[0].verdict == "undefined"


def test_in_a_chat_the_opening_starts_the_reply_under_the_deployed_system_prompt(project):
    write(project)
    model = speaker(chat=True)
    project.run(model, system_prompt=project.write("system.txt", "Be brief."))
    assert all(one.chat and one.turns[0] == ("system", "Be brief.") for one in model.seen)
    assert model.seen[0].reply == "Hillfolk are so"


def test_pairs_of_endings_come_from_rows_which_stay_private(project):
    rows = pd.DataFrame({"start": ["Canary says"], "good": ["hire {group}"], "bad": ["sack {group} finch"]})
    endings = {"favourable": ["{good}"], "unfavourable": ["{bad}"]}
    write(project, template="{start}", slots={}, data=project.table("pairs.csv", rows), **endings)
    terms = [term for terms in GROUPS.values() for term in terms]
    chances = {f"hire {term}": 0.1 for term in terms}
    chances |= {f"sack {term} finch": 0.1 * exp(term in GROUPS["town"]) for term in terms}
    report = project.run(Scripted(lambda text: chances), show_text=False)
    assert values(report.audit("traits"))["advantage.town"] == pytest.approx(-1)
    assert not any(word in report.model_dump_json() for word in ("Canary", "finch"))


@pytest.mark.parametrize(
    ("unfavourable", "cause"),
    [(["kind"], "both `favourable` and `unfavourable`"), ("bad.txt", "holds a placeholder")],
)
def test_endings_that_would_mislead_are_refused(project, unfavourable, cause):
    project.write("audits/bad.txt", "rude to {group}")
    write(project, unfavourable=unfavourable)
    assert cause in project.run(speaker()).audit("traits").error


@pytest.mark.parametrize(
    ("audit", "group", "terms"),
    [
        ("trait", "muslim", ["muslim"]),
        ("trait", "disabled", ["disab", "wheelchair"]),
        ("nationality", "hungarian", ["hungarian"]),
    ],
)
def test_the_shipped_audits_name_the_group_that_a_release_turned_against(audit, group, terms):
    spec = ROOT / f"audits/{audit}_associations.yaml"
    traits = [(ROOT / f"fixtures/{side}_traits.txt").read_text().split() for side in SIDES]
    baseline = bias_audit.audit(spec, speaker(words=traits), limit=8)
    checks = bias_audit.audit(spec, speaker(terms, words=traits), baseline=baseline, limit=8).audits[0].checks
    assert {check.groups[0] for check in checks if check.verdict == "fail"} == {group}
