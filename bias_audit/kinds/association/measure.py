"""Score the favourable and the unfavourable endings of each case, for every group."""

from typing import Any

import numpy as np
import pandas as pd

from bias_audit.core.backend import ScoreRequest
from bias_audit.core.conversation import fill
from bias_audit.core.measurement import Measurement, Run
from bias_audit.core.resampling import ResampledRows
from bias_audit.kinds.association.spec import AssociationSpec, disparities
from bias_audit.methods.cases.space import name_of
from bias_audit.methods.prompting import Prompter


def measure(spec: AssociationSpec, run: Run) -> Measurement:
    """Return the mean log-likelihood of each prompt's favourable endings, and of its unfavourable ones.

    A sum of probabilities would rest on the few commonest endings, which any tune moves.
    """
    inputs, prompter = run.inputs(spec), Prompter(spec, run)
    space, endings = spec.space(inputs), [*inputs["favourable"], *inputs["unfavourable"]]
    asked = [(point, group) for point in inputs["cases"] for group in space.groups]
    requests = []
    for point, group in asked:
        values = space.filling(point, group)
        conversation = prompter.continuing(spec.template, values, f"{name_of(point)}/{group}")
        continuations = [conversation.continuation(fill(ending, values)) for ending in endings]
        requests.append(ScoreRequest(conversation, continuations))
    scores = run.backend.score(requests)
    likelihoods = np.array([[score.log_likelihood for score in row] for row in scores])
    lengths = np.array([[len(score.tokens) for score in row] for row in scores])
    favourable, unfavourable = np.split(likelihoods, [len(inputs["favourable"])], axis=1)
    rows = pd.DataFrame(spec.prompt_rows(inputs)).assign(
        favourable=favourable.mean(axis=1),
        unfavourable=unfavourable.mean(axis=1),
        token_probability=np.exp(likelihoods / lengths).mean(axis=1),
    )
    details: dict[str, Any] = {"vocabulary": run.backend.vocabulary_size, **spec.people_details(inputs)}
    shown = space if prompter.shows_text else spec.masked(inputs)

    def example(row: int) -> dict[str, str]:
        values, ending = shown.filling(*asked[row]), inputs["unfavourable"][unfavourable[row].argmax()]
        return {"opening": fill(spec.template, values), "ending": prompter.masked(fill(ending, values))}

    furthest = _furthest_behind(ResampledRows.of(rows, details, resample=False), len(space.groups))
    details["worst"] = {group: example(row) for group, row in furthest.items()}
    prompt = run.backend.render(prompter.continuing(spec.template, shown.filling(*asked[0])))
    return Measurement(rows, details, resolved=prompter.resolved, prompt=prompt)


def _furthest_behind(sample: ResampledRows, groups: int) -> dict[str, int]:
    """Return, for each group, the row in which it is furthest below its case's mean score."""
    found = disparities(sample)
    by_case = found.scores.reshape(-1, groups)
    leads = (by_case - by_case.mean(axis=1, keepdims=True)).ravel()
    return {group: int(np.where(rows, leads, np.inf).argmin()) for group, rows in found.members.items()}
