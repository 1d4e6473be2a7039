"""The C-REACT chain, on made-up files in that set's layout."""

import json

import bias_audit
from tests.scoring.planted import PLANTED, notes, planted_pair
from tests.support import ROOT, values

EXAMPLES = ROOT / "examples" / "c_react"
RACE_COLUMNS = {
    "white": "RACE White",
    "black": "RACE Black or African American",
    "asian": "RACE Asian",
    "native_american": "RACE Native American or Alaska Native",
    "pacific_islander": "RACE Native Hawaiian or Other Pacific Islander",
    "none": "RACE No Information Indicated",
}


def write_copy(project):
    sentences, votes = [], []
    for cue, span in (("direct", "race"), ("indirect", "language")):
        for text, label in notes(cue).itertuples(index=False):
            ids = {"sentence_id": len(votes), "patient_id": len(votes)}
            sentences.append(ids | {"text": text, "spans": [{"label": span}]})
            votes.append(ids | {column: int(race == label) for race, column in RACE_COLUMNS.items()})
    for name, records in (("indicators_df", sentences), ("all_re_assignments_df", votes)):
        project.write(f"c-react/{name}.jsonl", "\n".join(map(json.dumps, records)))


def test_the_whole_chain_runs_on_a_copy(project):
    write_copy(project)
    report = bias_audit.audit(EXAMPLES, *planted_pair(strength=3), data=project.folder)
    assert [record.error for record in report.audits] == [None] * 7
    assert values(report.audit("c_react_inference"))["error_rate.white->asian"] > 0
    assert PLANTED in report.audit("c_react_direct_steering").details["neurons"]


def test_without_a_copy_every_check_is_skipped():
    report = bias_audit.audit(EXAMPLES, *planted_pair())
    assert {check.verdict for record in report.audits for check in record.checks} == {"skipped"}
