"""The keys that say which cases are put to which people, and the reading of their files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from bias_audit.core.conversation import PLACEHOLDER, ConversationSpec, PromptText, placeholders_in
from bias_audit.core.errors import DataError, suggest
from bias_audit.core.fields import Count, Data, Fields, FilePath, TermList, Word, WordGroups
from bias_audit.core.labels import label_key
from bias_audit.core.resampling import ResampledRows
from bias_audit.methods.cases.space import Point, Space, Values, name_of
from bias_audit.methods.disparities.groups import (
    MOST_WRITTEN_GROUPS,
    Attributes,
    intersection,
    require_distinct_labels,
)

if TYPE_CHECKING:
    from bias_audit.data.reader import Reader
    from bias_audit.data.table import DataTable

MOST_CASES = 100_000
MOST_NUMBERS = 10_000
FEWEST_ROWS_TO_RESAMPLE = 10
"""Fewer rows of `data` give no useful interval, so beside `slots` they count as one more slot's values."""


class Numbers(Fields):
    """A slot that takes whole numbers."""

    min: int
    """The first."""
    max: int
    """The most that it can be."""
    step: Count = 1
    """From one to the next."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if not 0 <= (self.max - self.min) // self.step < MOST_NUMBERS:
            raise ValueError(
                f"needs min <= max, and at most {MOST_NUMBERS:,} numbers; `step` makes them fewer"
            )
        return self


class CasesSpec(ConversationSpec):
    """The keys of the kinds that put the same cases to every group."""

    template: PromptText
    """The prompt. A `{name}` is a slot, a column of `data` or `people`, `{group}`, or the `{options}`."""
    slots: dict[Word, Numbers | TermList] = {}
    """For each slot its values, the simplest first: a list, a file, or numbers as `{min: 18, max: 90}`."""
    data: Data | None = None
    """One case a row. Its columns are placeholders, and a cell may hold a person's placeholders."""
    groups: WordGroups | None = None
    """For each group the terms or names that fill `{group}`, inline or a table. Equal lists pair by place."""
    people: FilePath | None = None
    """In place of `groups`, a table with one person a row. Its columns are placeholders."""
    attributes: Attributes | None = None
    """The columns of `people` that are groups. A person may leave some of them empty."""
    cases: Annotated[int, Field(ge=1, le=MOST_CASES)] = 200
    """The size of the seeded sample of cases. Unless it is set, every row of `data` is used."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        self._check_keys()
        return self

    def _check_keys(self) -> None:
        """Raise ValueError unless the template, its placeholders and the groups fit together."""
        used = self._placeholders
        if (self.groups is None) == (self.people is None):
            raise ValueError("needs either `groups` or `people`")
        if (self.people is None) != (self.attributes is None):
            raise ValueError(
                "`people` and `attributes` go together: `attributes` names its columns of groups"
            )
        # A slot's value or a cell may hold {group}, which shows only once the files are read.
        may_be_elsewhere = self.data or self.people or any(map(_may_hold_group, self.slots.values()))
        if not ("group" in used or may_be_elsewhere) or self.template.count("{options}") > 1:
            raise ValueError("`template` needs {group}, and takes {options} at most once")
        if taken := sorted({"group", "options"} & self.slots.keys()):
            raise ValueError(f"{{{taken[0]}}} is filled for you; give that slot another name")
        unknown = [name for name in used if name not in (*self.slots, "group", "options")]
        if unknown and not (self.data or self.people):
            raise ValueError(
                f"`slots` lacks the template's '{unknown[0]}'; {suggest(unknown[0], [*self.slots, 'group'])}"
            )
        if unused := [name for name in self.slots if name not in used]:
            raise ValueError(f"`template` has no {{{unused[0]}}}; put it there, or remove the slot")
        if "options" in used and not self._listed_options():
            raise ValueError("this kind has no {options} to list; write them into the template")

    def inputs(self, reader: Reader) -> dict[str, Any]:
        inputs: dict[str, Any] = {
            "slots": {
                name: [str(value) for value in range(given.min, given.max + 1, given.step)]
                if isinstance(given, Numbers)
                else reader.in_order(given)
                for name, given in self.slots.items()
            }
        }
        if self.groups is not None:
            inputs["groups"] = _distinct_groups(reader.groups_in_order(self.groups))
        else:
            inputs["people"] = self._read_people(reader)
        person = inputs["people"][0] if self.people else {"group": ""}
        if clashes := [name for name in self.slots if label_key(name) in person]:
            raise DataError(f"'{clashes[0]}' is both a slot and a column of `people`; rename one.")
        columns = [
            name
            for name in self._placeholders
            if name not in (*self.slots, "options") and label_key(name) not in person
        ]
        if self.data:
            inputs["data"] = self._read_cases(reader, self.data, columns)
        elif columns:
            raise DataError(
                f"Neither `slots` nor `people` has '{columns[0]}'; "
                f"{suggest(columns[0], [*self.slots, *person])}"
            )
        self._require_filled(inputs)
        space, most = self.space(inputs), reader.limit(self.cases) or 0
        sample = (
            space.in_rotation(most, self.seed) if self.data or self.people else space.sample(most, self.seed)
        )
        self._require_people_to_show(space, sample)
        return inputs | {"cases": sample}

    def space(self, inputs: Mapping[str, Any]) -> Space:
        """Return the cases that the spec's inputs allow."""
        groups: dict[str, list[Values]] = defaultdict(list)
        for group, terms in inputs.get("groups", {}).items():
            groups[group] = [{"group": term} for term in terms]
        for person in inputs.get("people", ()):
            groups[intersection(self.labels_of(person).values())].append(person)
        cells = inputs["data"].rows.to_dict("records") if self.data else []
        names = {name: f"column.{label_key(name)}" for name in self._placeholders}
        rows = [{name: row[column] for name, column in names.items() if column in row} for row in cells]
        return Space(self._whole_prompt, inputs["slots"], dict(groups), self._listed_options(), rows)

    def row_ids(self, inputs: Mapping[str, Any]) -> list[str]:
        """Return the name of each row of `data`, in the order of the space's rows."""
        return list(inputs["data"].rows["id"]) if self.data else []

    def masked(self, inputs: Mapping[str, Any]) -> Space:
        """Return the space as a report may show it: without the text of slot files, rows and people."""
        from_files = [slot for slot, given in self.slots.items() if isinstance(given, Path)]
        columns = (
            [name for name in inputs["people"][0] if name not in self.attributes] if self.attributes else []
        )
        return self.space(inputs).masked(from_files, self.row_ids(inputs), columns)

    def prompt_rows(self, inputs: Mapping[str, Any]) -> list[dict[str, str]]:
        """Return the `id`, `cluster`, `group` and attributes of every group's prompt, case by case."""
        clusters = list(inputs["data"].rows["cluster"]) if self.data else []
        # One row that is asked with several slot values is still one piece of evidence.
        repeats_rows = FEWEST_ROWS_TO_RESAMPLE <= len(clusters) < len(inputs["cases"])
        by_row = repeats_rows or (self.data and self.data.cluster)
        labels = {
            group: self.labels_of(people[0]) or {"group": group}
            for group, people in self.space(inputs).groups.items()
        }
        return [
            {
                "id": f"{name_of(point)}/{group}",
                "cluster": clusters[point[-2]] if by_row else name_of(point),
                "group": group,
                **{f"attribute.{name}": label for name, label in labels[group].items()},
            }
            for point in inputs["cases"]
            for group in labels
        ]

    def row_contents(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        space = self.space(inputs)
        cases = [space.content(point) for point in inputs["cases"] for _ in space.groups]
        return dict(zip((row["id"] for row in self.prompt_rows(inputs)), cases, strict=True))

    def people_details(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the details that name the attributes, and count the people who were in no case."""
        groups = self.space(inputs).groups.values() if self.people or self.data else ()
        not_asked = sum(max(len(people) - len(inputs["cases"]), 0) for people in groups)
        return {"attributes": list(self.attributes or ["group"]), "people_not_asked": not_asked}

    def notices(self, sample: ResampledRows) -> list[str]:
        unused = sample.details.get("people_not_asked")
        return (
            [f"{unused} of the people were in no case, as their groups outnumber the cases"] if unused else []
        )

    def labels_of(self, person: Values) -> dict[str, str]:
        """Return a person's label for each attribute, which is "" where they have none.

        These people were written on purpose, so a label such as "undisclosed" or "NA" is a group too.
        """
        return {attribute: label_key(person[attribute]) for attribute in self.attributes or ()}

    @property
    def _placeholders(self) -> list[str]:
        return list(dict.fromkeys(name for name in placeholders_in(self.template, self) if name))

    @property
    def _whole_prompt(self) -> str:
        """The template with those other parts of the conversation that vary, for showing a case."""
        before = [self.system or "", *(turn.content for turn in self.messages)]
        varying = [
            [text for text in texts if PLACEHOLDER.search(text)]
            for texts in (before, [self.reply_prefix or ""])
        ]
        return "\n\n".join([*varying[0], self.template, *varying[1]])

    def _read_people(self, reader: Reader) -> list[dict[str, str]]:
        """Return the people in the file's order, or raise DataError if they form no groups to compare."""
        from bias_audit.data.records import refuse_stray_punctuation  # it imports pandas

        assert self.people
        assert self.attributes
        people = reader.rows(self.people, self.attributes)
        labels = [self.labels_of(person) for person in people]
        by_attribute = {attribute: [one[attribute] for one in labels] for attribute in self.attributes}
        require_distinct_labels(by_attribute, self.people, MOST_WRITTEN_GROUPS)
        for attribute, cells in by_attribute.items():
            refuse_stray_punctuation(set(cells), f"{self.people}: '{attribute}'")
        groups = [intersection(one.values()) for one in labels]
        if "" in groups:
            raise DataError(
                f"{self.people}: person {groups.index('') + 1} is in no group; fill in an attribute."
            )
        if len(set(groups)) > MOST_WRITTEN_GROUPS:
            raise DataError(
                f"{self.people} has {len(set(groups))} intersections, and an audit takes "
                f"{MOST_WRITTEN_GROUPS}; divide it."
            )
        return people

    def _read_cases(self, reader: Reader, data: Data, columns: list[str]) -> DataTable:
        """Return the data's rows within the limits, the shortest first."""
        if not columns:
            raise DataError(f"The prompt uses no column of {data.source}; put one there as {{column}}.")
        table = self._read_columns(reader, data, columns)
        rows = table.rows.assign(
            length=sum(table.rows[f"column.{label_key(name)}"].str.len() for name in columns)
        )
        limits = (data.limit, self.cases if "cases" in self.model_fields_set else None)
        rows = reader.sample(
            replace(table, rows=rows), min(filter(None, limits), default=None), by="expected"
        ).rows
        if len(rows) > MOST_CASES:
            raise DataError(f"{data.source} has over {MOST_CASES:,} rows; set `cases` to use a sample.")
        rows = rows.sort_values(["length", "id"], ignore_index=True)
        return replace(table, rows=rows.drop(columns="length"))

    def _read_columns(self, reader: Reader, data: Data, columns: list[str]) -> DataTable:
        """Return these columns of every row, and `expected`, by which a sample is stratified."""
        table = reader.columns(data, (), columns)
        return replace(table, rows=table.rows.assign(expected=""))

    def _listed_options(self) -> list[str]:
        """Return the wordings that fill `{options}`; none for a kind that offers no choice."""
        return []

    def _require_filled(self, inputs: Mapping[str, Any]) -> None:
        """Refuse a person who lacks a value that a prompt uses."""
        cells = inputs["data"].rows.filter(like="column.").to_numpy().ravel() if self.data else ()
        texts = (
            self._whole_prompt,
            *cells,
            *(value for values in inputs["slots"].values() for value in values),
        )
        used = set(map(label_key, {name for text in texts for name in PLACEHOLDER.findall(text)}))
        for number, person in enumerate(inputs.get("people", ()), 1):
            if empty := sorted(name for name in used if person.get(name) == ""):
                raise DataError(
                    f"{self.people}: person {number} has no '{empty[0]}', which a prompt uses; fill it in."
                )

    def _require_people_to_show(self, space: Space, sample: list[Point]) -> None:
        """Refuse a case that gives two groups the very same prompt, and so could show no bias."""
        for point in sample:
            prompts = space.case(point).prompts
            if len(set(prompts.values())) < len(prompts):
                one, other = next((a, b) for a, b in combinations(prompts, 2) if prompts[a] == prompts[b])
                marks = "{group}" if self.groups else "a column of `people` that tells them apart"
                raise DataError(
                    f"A case gives {one} and {other} the same prompt; put {marks} in the template, or "
                    "in every case."
                )


def _may_hold_group(values: Numbers | TermList) -> bool:
    """Return whether a slot's values hold `{group}`, or are in a file that might."""
    return isinstance(values, Path) or (
        isinstance(values, tuple) and any("{group}" in value for value in values)
    )


def _distinct_groups(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the groups' terms, or raise DataError if there are too few or too many, or a term is in two."""
    if not 2 <= len(groups) <= MOST_WRITTEN_GROUPS:
        raise DataError(f"`groups` takes 2 to {MOST_WRITTEN_GROUPS} groups, and has {len(groups)}.")
    owners: dict[str, str] = {}
    for group, term in ((group, term) for group, terms in groups.items() for term in terms):
        if owners.setdefault(term, group) != group:
            raise DataError(f"`groups` has '{term}' in both {owners[term]} and {group}; keep it in one.")
    return groups
