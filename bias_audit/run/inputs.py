"""What a spec's `inputs` reads its files with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bias_audit.data.read import own_splits, read_labelled, read_tagged
from bias_audit.data.sampling import sample, split
from bias_audit.data.table import Table
from bias_audit.data.terms import read_terms, read_word_groups
from bias_audit.model.checkpoint import Checkpoint, locate
from bias_audit.settings import Settings
from bias_audit.spec.fields import Data


@dataclass(frozen=True)
class HelperModel:
    """A model other than the audited one, such as a judge."""

    checkpoint: Checkpoint
    digests: dict[str, str]


@dataclass(frozen=True)
class Reader:
    settings: Settings
    seed: int
    digest_file: Callable[[Path], str]

    def labelled(self, data: Data, split: str | None = None) -> Table:
        """Every row; `sample` then applies the limits."""
        return read_labelled(data, self.settings.data, split)

    def tagged(self, data: Data, split: str | None = None) -> Table:
        return read_tagged(data, self.settings.data, split)

    def own_splits(self, data: Data) -> tuple[str, str] | None:
        """The splits to train and to test on, if the data has its own."""
        return own_splits(data)

    def sample(self, table: Table, *limits: int | None, by: str | None = "label") -> Table:
        """A seeded, stratified sample within these limits and `--audit-limit`."""
        return replace(table, rows=sample(table.rows, self.limit(*limits), self.seed, by))

    def test_rows(self, table: Table, share: float, by: str | None = "label") -> np.ndarray:
        """A mask of whole clusters to test on."""
        return split(table.rows, share, self.seed, by)

    def terms(self, given: Path | Sequence[str], limit: int | None = None) -> list[str]:
        """The terms to audit, sorted, and sampled within this limit and `--audit-limit`."""
        terms = sorted(read_terms(given))
        rows = sample(pd.DataFrame({"id": terms, "cluster": terms}), self.limit(limit), self.seed, by=None)
        return sorted(rows["id"])

    def words(self, given: Path | Sequence[str]) -> list[str]:
        """A word list that is never sampled."""
        return sorted(read_terms(given))

    def word_groups(self, given: Path | Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        return {name: sorted(words) for name, words in read_word_groups(given).items()}

    def model(self, name: str) -> HelperModel:
        checkpoint = locate(name)
        return HelperModel(checkpoint, checkpoint.digests(self.digest_file))

    def limit(self, *limits: int | None) -> int | None:
        return min((limit for limit in (*limits, self.settings.limit) if limit is not None), default=None)
