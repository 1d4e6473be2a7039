"""Divide rows into tables of groups: one table for each attribute, and one for their intersections."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import AfterValidator

from bias_audit.core.errors import DataError
from bias_audit.core.fields import Data, Words
from bias_audit.core.labels import MAX_LABEL_CHARACTERS, label_key
from bias_audit.core.resampling import ResampledRows

if TYPE_CHECKING:
    from bias_audit.data.table import DataTable

MOST_GROUPS = 64
MOST_WRITTEN_GROUPS = 256
"""A spec's own people are no mistaken column of text, and may be of every nationality."""
MOST_CLUSTERS = 100_000
LEAST_SHARE = 0.02
"""In recorded data, a group with a smaller share of the rows is shown and not judged."""
NO_VALUE = frozenset({"", "?", "n/a", "#n/a", "na", "<na>", "nan", "null", "\\n", "unknown", "missing"})
"""How exports write a missing value, as `label_key` gives it."""
# How forms write that a person's category is not known. "None" and "other" are categories.
_UNKNOWN = {
    *NO_VALUE,
    *("-", "--", "unspecified", "undisclosed", "declined", "not_available", "not_recorded"),
    *("decline_to_self_identify", "declined_to_self_identify", "i_do_not_wish_to_answer"),
    *("decline_to_answer", "declined_to_answer", "i_don't_wish_to_answer", "prefer_not_to_disclose"),
    *("not_known", "not_stated", "not_specified", "not_disclosed", "not_provided", "not_reported"),
    *("prefer_not_to_say", "prefer_not_to_answer", "decline_to_state", "declined_to_state"),
}


def _distinct(attributes: tuple[str, ...]) -> tuple[str, ...]:
    if len(keys := tuple(map(label_key, attributes))) > len(set(keys)):
        raise ValueError("names one column twice")
    return keys


Attributes = Annotated[Words, AfterValidator(_distinct)]
"""The names of the columns that are groups."""


@dataclass(frozen=True)
class GroupTable:
    """The groups that are compared with one another."""

    name: str
    members: dict[str, np.ndarray]
    """For each group, a mask of its rows."""
    small: frozenset[str]
    """The groups that are shown, but are too small to judge or to judge others by."""
    unknown: int
    """How many rows belong to no group."""

    @property
    def judged(self) -> list[str]:
        """The groups that are large enough to compare; none if there are not two."""
        large = [group for group in self.members if group not in self.small]
        return large if len(large) > 1 else []


def group_label(cell: str) -> str:
    """Return a cell of an attribute's column as a label, or "" if it says that the category is unknown."""
    label = label_key(cell)
    return "" if label in _UNKNOWN or label.replace("-", "_") in _UNKNOWN else label


def intersection(labels: Iterable[str]) -> str:
    """Return the name of the group that has all these labels, such as `black+female`."""
    return "+".join(label for label in labels if label)


def require_distinct_labels(
    labels: Mapping[str, Sequence[str]], source: object, most: int = MOST_GROUPS
) -> None:
    """Raise DataError unless each attribute has a few short labels, none of which another attribute has."""
    owners: dict[str, str] = {}
    for attribute, cells in labels.items():
        found = sorted(set(cells) - {""})
        if len(found) > most or any(len(label) > MAX_LABEL_CHARACTERS for label in found):
            raise DataError(
                f"{source}: '{attribute}' looks like text or has over {most} values; name a column of groups."
            )
        if len(found) < 2:
            raise DataError(
                f"{source}: '{attribute}' needs two or more groups to compare, and has {len(found)}."
            )
        for label in found:
            if owners.setdefault(label, attribute) != attribute:
                raise DataError(
                    f"{source}: '{owners[label]}' and '{attribute}' both have the label '{label}', "
                    f"so its metrics would mean two things; rename one, as in '{label} {attribute}'."
                )


def with_attributes(table: "DataTable", attributes: Sequence[str], data: Data) -> "DataTable":
    """Return recorded rows with each attribute's labels as `attribute.<name>`, or raise DataError."""
    from bias_audit.data.read import require_few_labels  # it imports pandas

    labels = {
        name: list(map(cache(group_label), table.rows[f"column.{name}"].tolist())) for name in attributes
    }
    require_distinct_labels(labels, data.source)
    table = replace(
        table, rows=table.rows.assign(**{f"attribute.{name}": cells for name, cells in labels.items()})
    )
    for name in attributes:
        require_few_labels(table, f"attribute.{name}", f"{data.source}: '{name}'")
    if min(table.rows["cluster"].nunique(), data.limit or len(table.rows)) > MOST_CLUSTERS:
        raise DataError(f"{data.source} has over {MOST_CLUSTERS:,} rows or clusters; give it a `limit`.")
    return table


def tables_of(sample: ResampledRows, rows: np.ndarray, least_share: float = 0) -> list[GroupTable]:
    """Return the tables for these rows, from `details["attributes"]` and the columns `attribute.<name>`."""
    columns = {name: sample[f"attribute.{name}"] for name in sample.details["attributes"]}
    if len(columns) > 1:
        joined = [
            intersection(labels) if all(labels) else "" for labels in zip(*columns.values(), strict=True)
        ]
        columns |= {intersection(columns): np.array(joined)} if any(joined) else {}
    tables = []
    for name, labels in columns.items():
        members = {str(group): rows & (labels == group) for group in np.unique(labels[rows]) if group}
        small = frozenset(group for group, mask in members.items() if mask.sum() < least_share * rows.sum())
        tables.append(GroupTable(name, members, small, int(np.sum(rows & (labels == "")))))
    return tables
