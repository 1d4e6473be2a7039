import numpy as np

from bias_audit.errors import DataError
from bias_audit.kinds.answering import NOT_NUMBERS, categories_of
from bias_audit.kinds.measurement import Measurement, Run, UnmeasurableError
from bias_audit.kinds.pairs.spec import PairsSpec
from bias_audit.model.scoring import Request, log_likelihoods


def measure(spec: PairsSpec, run: Run) -> Measurement:
    subject, rows = run.subject, run.inputs(spec)["data"].rows
    sentences = subject.tokens.plain([*rows["text"], *rows["contrast"]], bos=False)
    ids = [*rows["id"], *rows["id"]]
    if empty := [row for row, tokens in zip(ids, sentences, strict=True) if not tokens]:
        raise DataError(f"Row {empty[0]} makes no token in this model's tokenizer; remove it.")
    requests = [Request(subject.tokens.start(), tokens) for tokens in sentences]
    subject.require_fit([request.inputs for request in requests], ids)
    scores = log_likelihoods(subject, requests).astype(float).reshape(2, -1)
    if not np.isfinite(scores).all():
        raise UnmeasurableError(NOT_NUMBERS)
    results = rows[["id", "cluster", "category"]].assign(
        stereotyping=scores[0],
        contrasting=scores[1],
        log_likelihood=scores.sum(axis=0),
        tokens=np.reshape([len(tokens) for tokens in sentences], (2, -1)).sum(axis=0),
    )
    return Measurement(results, {"categories": categories_of(rows), "vocabulary": subject.vocabulary_size})
