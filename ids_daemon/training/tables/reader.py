"""Reading tables of any known layout, as files or folders, into one Dataset."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from ids_daemon.errors import UserError
from ids_daemon.features.extractor import Feature
from ids_daemon.features.meter import FEATURE_SETS
from ids_daemon.methods.dataset import Dataset, source_file
from ids_daemon.model.checks import LARGEST_VALUE
from ids_daemon.model.manifest import NORMAL, SourceFile
from ids_daemon.training.tables.layouts import EXPECTED, Layout, is_parquet, label_place, layout_of, open_text_table
from ids_daemon.training.tables.text import NumberReader, UnknownTable

log = logging.getLogger(__name__)

_LABEL = "\x00label"


@dataclass
class _File:
    layout: Layout
    frame: pl.DataFrame
    """The features by name, as float32 or text, and the text of the label."""
    source: SourceFile
    notes: Counter[str]


def read_dataset(paths: Iterable[str | Path], all_features: bool = True) -> Dataset:
    """Without `all_features`, keep only the columns that the sensor computes with the same meaning."""
    files = [file for path in map(Path, paths) for file in _read_path(path)]
    first = files[0]
    for file in files:
        if file.layout is not first.layout:
            raise UserError(
                f"{first.source.name} has {first.layout.feature_set} features and {file.source.name} has "
                f"{file.layout.feature_set} features; give tables of one kind"
            )
    names = [name for name in first.frame.columns if all(name in file.frame.columns for file in files)]
    if partial := sorted({name for file in files for name in file.frame.columns} - set(names)):
        log.warning("left out, since only some of the files have them: %s", ", ".join(partial))
    if len(names) == 1:
        raise UserError("the tables have no feature in common; give tables with the same columns")
    frame = pl.concat([file.frame.select(names) for file in files])
    notes = sum((file.notes for file in files), Counter[str]())
    labels, kinds = classify(frame[_LABEL], first.layout.classes, notes)
    features, rows = _as_matrix(frame.drop(_LABEL), first.layout.feature_set)
    sources, feature_set = [file.source for file in files], first.layout.feature_set
    dataset = Dataset(feature_set, features, rows, labels, kinds, files=sources, notes=dict(sorted(notes.items())))
    if not (labelled := labels != "").all():
        dataset = dataset.take(labelled)
    if not len(dataset):
        raise UserError(f"{first.source.name} has no labelled rows; fill in its label column")
    for reason, count in dataset.notes.items():
        log.info("%s: %s", reason, f"{count:,}")
    return dataset if all_features else sensor_columns(dataset)


def sensor_columns(dataset: Dataset) -> Dataset:
    """Only the columns that the sensor computes with the same meaning."""
    if dataset.feature_set not in FEATURE_SETS:
        log.warning("the sensor does not compute %s features: `replay` and `run` cannot use them", dataset.feature_set)
        return dataset
    kept = dataset.with_columns(FEATURE_SETS[dataset.feature_set].columns.names)
    if not kept.features:
        raise UserError("the sensor computes none of these columns; use --all-features to train on them anyway")
    if left_out := len(dataset.features) - len(kept.features):
        log.info("columns left out, which the sensor does not compute (--all-features keeps them): %d", left_out)
    return kept


def _read_path(path: Path) -> Iterator[_File]:
    if not path.is_dir():
        yield _read_file(path)
        return
    names = []
    for member in sorted(path.rglob("*")):
        if member.is_file() and not any(part.startswith(".") for part in member.relative_to(path).parts):
            try:
                yield _read_file(member)
                names.append(member.name.lower())
            except UnknownTable:
                log.warning("skipped %s, which is not a table of a known layout", member)
    if not names:
        raise UserError(f"no file in {path} is {EXPECTED}")
    if any("train" in name for name in names) and any("test" in name for name in names):
        log.warning("%s seems to hold both training and test files, and all were read; name the ones you mean", path)


def _read_file(path: Path) -> _File:
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is not a regular file; save the table to one first")
    layout, frames, notes = _read_parquet(path) if is_parquet(path) else _read_text(path)
    if not sum(map(len, frames)):
        raise UserError(f"{path} has a header but no rows; check that it was saved whole")
    frame = pl.concat(frames)
    return _File(layout, frame, source_file(path, len(frame)), notes)


def _read_text(path: Path) -> tuple[Layout, list[pl.DataFrame], Counter[str]]:
    table = open_text_table(path)
    layout, numeric, textual = _choose_columns(path, table.names)
    numbers, frames = NumberReader(table), []
    for chunk in table.chunks():
        if len(chunk):
            matrix = numbers.read(chunk, list(numeric.values()))
            texts = chunk.select(pl.col(str(place)).alias(name) for name, place in textual.items())
            frames.append(_join(layout, list(numeric), matrix, texts, table.notes))
    numbers.finish()
    return layout, frames, table.notes


def _read_parquet(path: Path) -> tuple[Layout, list[pl.DataFrame], Counter[str]]:
    with path.open("rb") as stream:
        try:
            whole = pl.read_parquet(stream)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:  # Some damage makes polars panic.
            raise UserError(f"cannot read {path}: {str(error).splitlines()[0]}; export it again") from error
    layout, numeric, textual = _choose_columns(path, whole.columns)
    matrix = pl.DataFrame([_cast(path, whole[:, place], pl.Float64) for place in numeric.values()]).to_numpy()
    texts = pl.DataFrame({name: _cast(path, whole[:, place], pl.String) for name, place in textual.items()})
    notes = Counter[str]()
    return layout, [_join(layout, list(numeric), matrix, texts.fill_null(""), notes)], notes


def _cast(path: Path, column: pl.Series, dtype: type[pl.DataType]) -> pl.Series:
    wanted = "text" if dtype == pl.String else "numbers"
    fault = UserError(f"cannot read {path}: the column {column.name} does not hold plain {wanted}; export it again")
    if column.dtype.is_nested():
        raise fault
    try:
        return column.cast(dtype)
    except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError) as error:
        raise fault from error


def _choose_columns(path: Path, header: list[str]) -> tuple[Layout, dict[str, int], dict[str, int]]:
    """The layout, and the places of the numeric columns and of the text ones, by the names that they will have."""
    layout, label = layout_of(header), label_place(header)
    if layout is None:
        raise UnknownTable(f"{path} is not {EXPECTED}")
    if label is None:
        raise UserError(f"{path} has no label column; add one named label, with normal for benign rows")
    if unknown_columns := layout.unknown_columns(header):
        log.warning("%s: ignored unknown columns: %s", path, ", ".join(unknown_columns)[:300])
    renamed, textual = layout.differing(header), {_LABEL: label}
    numeric: dict[str, int] = {}
    for name, place in layout.places(header).items():
        (textual if name in layout.categorical else numeric)[renamed.get(name, name)] = place
    return layout, numeric, textual


def _join(
    layout: Layout, names: list[str], matrix: np.ndarray, texts: pl.DataFrame, notes: Counter[str]
) -> pl.DataFrame:
    """Finite numbers beside the text columns, in the layout's order."""
    finite = np.abs(matrix) <= LARGEST_VALUE
    if repaired := int((~finite.all(axis=1)).sum()):
        notes["rows with an empty or infinite cell, read as 0"] += repaired
    frame = pl.from_numpy(np.where(finite, matrix, 0).astype(np.float32), names, orient="row").hstack(texts)
    order = {name: place for place, name in enumerate(layout.columns)}
    return frame.select(sorted(frame.columns, key=lambda name: order.get(name.split(" (")[0], len(order))))


def _as_matrix(columns: pl.DataFrame, feature_set: str) -> tuple[list[Feature], np.ndarray]:
    features, numbers = [], []
    for column in columns:
        categories: tuple[str, ...] = ()
        if column.dtype == pl.String:
            column = column.str.to_lowercase().replace(_sensor_spellings(feature_set, column.name))
            categories = tuple(column.unique().sort())
            column = column.cast(pl.Enum(categories)).to_physical().cast(pl.Float32)
        features.append(Feature(column.name, "", "", categories))
        numbers.append(column)
    return features, pl.DataFrame(numbers).to_numpy(order="c", writable=True)


def _sensor_spellings(feature_set: str, column: str) -> dict[str, str]:
    """The sensor's spelling of each category, by its lower case. Models match categories by exact name."""
    features = FEATURE_SETS[feature_set].columns.features if feature_set in FEATURE_SETS else []
    return {name.lower(): name for feature in features if feature.name == column for name in feature.categories}


_COMMON_CLASSES = {"benign": NORMAL, "0": NORMAL, "0.0": NORMAL, "false": NORMAL}
_COMMON_CLASSES |= {"1": "attack", "1.0": "attack", "true": "attack"}
_UNLABELLED = ("", "?", "nan", "no label", "needmanuallabel")
# CIC-IDS2017 has a Windows dash, which each copy garbles differently.
_DASHES = re.compile("[\x96\ufffd\u2013\u2014]+")
_LONGEST_LABEL = 200


def classify(texts: pl.Series, classes: Mapping[str, str], notes: Counter[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, or "" if it has none, and its finer kind. Rows share string objects, to save memory."""
    counts = dict(texts.rename("text").value_counts().iter_rows())
    pairs = np.empty((2, len(counts)), object)
    for code, (text, count) in enumerate(counts.items()):
        words = _DASHES.sub("-", unicodedata.normalize("NFKC", text)).lower().split()
        kind = " ".join(words).removesuffix(".")[:_LONGEST_LABEL]
        name = classes.get(kind) or _COMMON_CLASSES.get(kind) or ("" if kind in _UNLABELLED else kind)
        if not name:
            notes["rows without a label skipped"] += count
        elif kind.endswith("attempted"):
            # The people who corrected CIC-IDS2017 advise this: such a flow carries no attack.
            notes["attempted attacks taken as normal"] += count
            name = NORMAL
        pairs[:, code] = name, NORMAL if name == NORMAL else kind
    codes = texts.cast(pl.Enum(list(counts))).to_physical().to_numpy()
    return pairs[0, codes], pairs[1, codes]
