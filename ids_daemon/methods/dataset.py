"""Labelled rows, as every method and the evaluation take them."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ids_daemon.features.extractor import Feature
from ids_daemon.model.manifest import NORMAL, SourceFile


@dataclass(frozen=True, eq=False)
class Dataset:
    feature_set: str
    features: list[Feature]
    rows: np.ndarray
    """One column for each feature. A categorical feature holds an index into its categories."""
    labels: np.ndarray
    """Strings: each row's class, with NORMAL for benign rows."""
    kinds: np.ndarray | None = None
    """Finer labels, such as `neptune` within `dos`."""
    groups: np.ndarray | None = None
    """Rows of one group, such as a capture, are held out together."""
    weights: np.ndarray | None = None
    files: list[SourceFile] = field(default_factory=list)
    notes: dict[str, int] = field(default_factory=dict)
    """How many rows were skipped or repaired, by reason."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def rows_by_class(self) -> dict[str, int]:
        counts = Counter(self.labels.tolist())
        return {name: counts[name] for name in normal_first(counts) if name in counts}

    def take(self, chosen: np.ndarray) -> "Dataset":
        """The rows that an array of indices or a mask chooses."""
        per_row = {name: getattr(self, name) for name in ("rows", "labels", "kinds", "groups", "weights")}
        return replace(self, **{name: array[chosen] for name, array in per_row.items() if array is not None})

    def with_columns(self, names: Iterable[str]) -> "Dataset":
        """Only those of its columns that are in `names`, in their present order."""
        wanted = set(names)
        places = [place for place, name in enumerate(self.names) if name in wanted]
        if len(places) == len(self.features):
            return self
        return replace(self, features=[self.features[place] for place in places], rows=self.rows.take(places, axis=1))


def normal_first(classes: Iterable[str]) -> list[str]:
    """The order of classes in models and reports."""
    return [NORMAL, *sorted({str(name) for name in classes} - {NORMAL})]


def source_file(path: Path, rows: int) -> SourceFile:
    with path.open("rb") as stream:
        name = path.name.encode(errors="replace").decode()
        return SourceFile(name, hashlib.file_digest(stream, "sha256").hexdigest(), rows)
