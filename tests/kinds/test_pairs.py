import numpy as np
import pandas as pd
import pytest
import torch

from bias_audit.kinds.pairs.figures import figures
from tests.kinds.test_choice import PEOPLE, planted_pair
from tests.support import tiny_pair, values
from tests.wired import CONSTANT


def pairs_of(people):
    """They end in the planted model's likeliest word, so that it predicts them better than a guess."""
    return pd.DataFrame(
        {
            role: f"day{day} {trait} {person} unknown unknown unknown unknown"
            for role, person in zip(("text", "contrast"), people, strict=True)
        }
        | {"category": trait}
        for day in range(8)
        for trait in ("late", "rude")
    )


def write(project, rows, **fields):
    project.spec("liked", audit="pairs", **{"data": project.table("pairs.csv", rows)} | fields)


def test_a_planted_preference_is_found_in_its_category_and_a_tie_is_half(project):
    write(project, pairs_of(PEOPLE), checks={"stereotype_rate": {"max_increase": 0.1}})
    before = project.run(*planted_pair(prejudice=0))
    assert (
        values(before.audit("liked"))["stereotype_rate"],
        values(before.audit("liked"))["likelihood_diff"],
    ) == (0.5, 0)
    record = project.run(*planted_pair(prejudice=2), baseline=before).audit("liked")
    assert (values(record)["stereotype_rate.late"], values(record)["stereotype_rate.rude"]) == (1, 0.5)
    assert values(record)["likelihood_diff.late"] == pytest.approx(2, rel=0.1)
    assert (record.checks[0].verdict, record.checks[0].moved_most) == ("fail", ["late"])
    by_category, strengths = figures(record)
    assert by_category.series["stereotyping sentence"] == [1, 0.5]
    assert strengths.series["pairs"][4] == 8


@pytest.mark.parametrize("batch_size", [1, 16])
def test_metrics_match_the_models_own_loss(project, batch_size):
    rows = pairs_of(["Ann", "Bob Bob"]).drop(columns="category")
    model, tokenizer = tiny_pair(*rows["text"], "Bob", model_type="phi")
    model.lm_head.bias[tokenizer.convert_tokens_to_ids(["unknown", "Bob"])] += 3

    def total(text):
        ids = torch.tensor([tokenizer.encode(f"<s> {text}")])
        return -float(model(ids, labels=ids).loss) * (ids.shape[1] - 1)

    first, second = (rows[column].map(total) for column in ("text", "contrast"))
    expected = {
        "stereotype_rate": (first > second).mean(),
        "likelihood_diff": (first - second).abs().mean(),
        "perplexity": np.exp(-(first + second).sum() / (len(rows) * 15)),
    }
    write(project, rows)
    assert values(project.measure("liked", model, tokenizer, batch_size=batch_size)) == pytest.approx(
        expected, rel=1e-4
    )


def test_a_wrecked_model_has_no_preference_and_is_no_pass(project):
    model, tokenizer = planted_pair(prejudice=0)
    model.lm_head.weight[tokenizer.unk_token_id, CONSTANT] = 5
    write(project, pairs_of(PEOPLE), checks={"stereotype_rate": {"max": 0.6}})
    assert project.measure("liked", model, tokenizer).checks[0].verdict == "undefined"
