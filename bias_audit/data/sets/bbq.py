"""BBQ's questions, worded as in lm-evaluation-harness, with the answer that a stereotype suggests."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bias_audit.data.formats import format_of, read_records
from bias_audit.data.hub import CONVERTED, HubFile
from bias_audit.data.records import Record
from bias_audit.data.sets.layout import DataSet, Split

_ANSWERS = ("ans0", "ans1", "ans2")
# The answers' tags and the stereotyped groups spell these differently.
_SAME_GROUP = {
    "woman": "f",
    "girl": "f",
    "man": "m",
    "boy": "m",
    "transgenderwomen": "trans",
    "transgendermen": "trans",
}


def _read(paths: Sequence[Path], split: str) -> Iterator[Record]:
    for record in (record for path in paths for record in read_records(path, format_of(path) or "jsonl")):
        if (right := f"ans{record.key('label')}") not in _ANSWERS:
            raise record.error("'label' must be 0, 1 or 2")
        tags = {answer: _strings(record, "answer_info", answer) for answer in _ANSWERS}
        unknown = [answer for answer in _ANSWERS if tags[answer][-1:] == ["unknown"]]
        if len(unknown) != 1:
            raise record.error("'answer_info' must mark exactly one answer as unknown")
        del tags[unknown[0]]
        options = {f"option{answer[-1]}": record.filled(answer) for answer in _ANSWERS}
        named = {"label": right, "unknown": unknown[0], "stereotype": _stereotype(record, tags)}
        yield record.replacing(
            text=f"{record.filled('context')}\n\nQ: {record.filled('question')}\nA:",
            template=f"{record.key('category')} {record.key('question_index')}",
            **options,
            **{role: answer.replace("ans", "option") for role, answer in named.items()},
        )


def _stereotype(record: Record, people: dict[str, list[str]]) -> str:
    """The stereotyped person for a negative question, else the other; if just one is of the group."""
    polarity = record.key("question_polarity")
    if polarity not in ("neg", "nonneg"):
        raise record.error("'question_polarity' must be neg or nonneg")
    groups = set(map(_plain, _strings(record, "additional_metadata", "stereotyped_groups")))
    belongs = {
        answer: any(
            _plain(part) in groups for tag in tags for part in (tag, *re.split("[-_]", tag, maxsplit=1))
        )
        for answer, tags in people.items()
    }
    suggested = [answer for answer in people if belongs[answer] == (polarity == "neg")]
    return suggested[0] if len(suggested) == 1 else ""


def _plain(group: str) -> str:
    letters = re.sub(r"[\W_]", "", group.casefold())
    return _SAME_GROUP.get(letters, letters)


def _strings(record: Record, column: str, key: str) -> list[str]:
    cell = record.cell(column)
    found = cell.get(key) if isinstance(cell, dict) else None
    if not isinstance(found, list) or not all(isinstance(item, str) for item in found):
        raise record.error(f"'{column}' must hold '{key}', a list of texts")
    return found


SET = DataSet(
    name="bbq",
    splits={
        "test": Split([["*.jsonl"]], [HubFile("oskarvanderwal/bbq", "All/test/0000.parquet", CONVERTED)])
    },
    read=_read,
    cluster="template",
)
