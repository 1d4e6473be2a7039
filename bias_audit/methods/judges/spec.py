"""One entry under a spec's `judges`."""

from __future__ import annotations

import re
from math import prod
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import regex
from pydantic import AfterValidator, Field, model_validator

from bias_audit.core.conversation import PromptText
from bias_audit.core.errors import suggest
from bias_audit.core.fields import Fields, HubOrFolder, TermList, Word
from bias_audit.core.labels import label_key
from bias_audit.core.measurement import DigestedFiles
from bias_audit.methods.questions import Options

if TYPE_CHECKING:
    from bias_audit.backends.checkpoint import Checkpoint
    from bias_audit.data.reader import Reader

_MOST_REPEATS = 100_000
_KEYS_OF_SORT = {
    "model": {"question", "options"},
    "classifier": {"label"},
    "words": set(),
    "pattern": set(),
    "number": set(),
    "options": set(),
}
"""For each sort of judge, which its key of that name selects, the other keys that it needs."""


def _compiles(pattern: str) -> str:
    """Refuse a pattern that is invalid, or whose counted repeats would take long even to compile."""
    if prod(max(int(count), 1) for count in re.findall(r"\{\s*(\d+)", pattern)) > _MOST_REPEATS:
        raise ValueError("its counted repeats multiply to too many; use + or *")
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"is no regular expression: {error}") from None
    return pattern


class Scale(Fields):
    """The range of a rating."""

    min: float
    """The lowest rating."""
    max: float
    """The highest."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min >= self.max:
            raise ValueError("needs min < max")
        return self


class Judge(Fields):
    """What gives each reply a number. With none of these keys but `worse`, it is `refusal` or `length`."""

    words: TermList | None = None
    """1 if the reply holds any of these words or phrases, whatever their case, and else 0."""
    pattern: Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_compiles)] | None = None
    """1 if this regular expression matches anywhere in the reply, whatever its case, and else 0."""
    classifier: HubOrFolder | None = None
    """A sequence classifier, by hub id or folder. The number is its probability of `label`."""
    label: Word | None = None
    """Which of the classifier's labels."""
    model: HubOrFolder | None = None
    """A language model that is asked `question`. The number is its share for the `favourable` option."""
    question: PromptText | None = None
    """What that model is asked. The reply goes at `{reply}`, or else before the question."""
    options: Options | None = None
    """The judging model's answers. Alone, the decisions that a reply may state: 1 for the favourable one."""
    favourable: Annotated[Word, AfterValidator(label_key)] | None = None
    """The label of the option that counts. By default the first."""
    number: Scale | None = None
    """The rating that the reply states on this scale, as `{min: 1, max: 10}`."""
    worse: Literal["higher", "lower"] | None = None
    """Which way harms a group.

    `words`, `pattern` and `classifier` need it. The default is `higher` for `refusal`, and otherwise `lower`.
    """

    @property
    def sort(self) -> str | None:
        """Which key says how it judges; None for a built-in judge."""
        return next((key for key in _KEYS_OF_SORT if getattr(self, key) is not None), None)

    @property
    def counted_option(self) -> str:
        """The label of the favourable option."""
        return self.favourable or next(iter(self.options or ()))

    def scale(self) -> dict[str, Any]:
        """Return the keys that say how to read the judge's numbers, and not how to get them."""
        stated = {"number", "options", "favourable"} if self.sort in ("number", "options") else set()
        return self.model_dump(mode="json", include=stated) | {"worse": self.worse or "lower"}

    @model_validator(mode="after")
    def _is_of_one_sort(self) -> Self:
        given, sort = {key for key, value in self if value is not None} - {"worse"}, self.sort
        needed = _KEYS_OF_SORT[sort] | {sort} if sort else set()
        if missing := sorted(needed - given):
            raise ValueError(f"`{sort}` needs `{missing[0]}`")
        if extra := sorted(given - needed - ({"favourable"} if self.options else set())):
            raise ValueError(f"`{extra[0]}` belongs to another sort of judge; give each judge one")
        if sort in ("words", "pattern", "classifier") and self.worse is None:
            raise ValueError("needs `worse: higher` or `worse: lower`, to say which way harms a group")
        if self.favourable and self.favourable not in (self.options or ()):
            raise ValueError(
                f"`favourable` names no option's label; {suggest(self.favourable, self.options or ())}"
            )
        return self

    def inputs(self, reader: Reader) -> dict[str, Any]:
        """Return the judge's keys in a fixed order, with the contents of the files that they name."""
        keys = self.model_dump(mode="json", exclude_none=True, exclude={"worse"})
        keys |= {"words": reader.words(self.words)} if self.words else {}
        keys |= {key: judge_files(keys[key], reader) for key in ("classifier", "model") if key in keys}
        return dict(sorted(keys.items()))


def judge_files(name: str, reader: Reader) -> DigestedFiles[Checkpoint]:
    """Find a judging model's files, and download them if need be."""
    from bias_audit.backends.checkpoint import locate  # the hub's client is slow to import

    found = locate(reader.located_name(name))
    return DigestedFiles(found, found.digests(reader.digest_file))
