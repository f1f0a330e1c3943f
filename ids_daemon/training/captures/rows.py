"""Training rows from labelled captures, and from generated traffic beside them."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from ids_daemon.features.sets import FEATURE_SETS
from ids_daemon.methods.dataset import Dataset, source_file
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import SourceFile
from ids_daemon.training.captures.generated import training_recipes
from ids_daemon.training.captures.labelled import LabelledTraffic
from ids_daemon.training.captures.labels import read_label_tables
from ids_daemon.training.captures.sample import Sample, Sampler
from ids_daemon.training.fitting import train_model

_SCOUT_SETTINGS = {"trees": 9, "rows_per_tree": 15_000}
_RECORDED_WEIGHT = 4  # Against a generated capture.
_CAPTURES_PER_JOB = 250


def labelled_rows(tables: Sequence[Path], feature_set: str, seed: int, scenario_runs: int = 0) -> Dataset:
    captures = read_label_tables(tables)
    recorded, generated = draw_samples(captures, feature_set, seed, scenario_runs)
    files = [source_file(c.path, len(sample.rows)) for c, sample in zip(captures, recorded, strict=True) if c.path]
    return as_dataset(recorded + generated, feature_set, files)


def draw_samples(
    captures: Sequence[LabelledTraffic], feature_set: str, seed: int, scenario_runs: int
) -> tuple[list[Sample], list[Sample]]:
    """A sample of each capture, and samples of generated traffic that depend on the captures' classes alone."""
    classes = {attack.label for capture in captures for attack in capture.attacks}
    generated, scout = _generate(classes, feature_set, seed, scenario_runs)
    recorded = _sample_all([partial(_itself, capture) for capture in captures], feature_set, seed, scout)
    return [sample._replace(weights=sample.weights * _RECORDED_WEIGHT) for sample in recorded], generated


def as_dataset(samples: Sequence[Sample], feature_set: str, files: Sequence[SourceFile] = ()) -> Dataset:
    parts: dict[str, Any] = {
        name: np.concatenate([getattr(sample, name) for sample in samples]) for name in Sample._fields[:-1]
    }
    groups = np.repeat(np.array([sample.source for sample in samples], object), [len(s.rows) for s in samples])
    return Dataset(feature_set, FEATURE_SETS[feature_set].columns.features, **parts, groups=groups, files=list(files))


def _generate(classes: Collection[str], feature_set: str, seed: int, runs: int) -> tuple[list[Sample], Model | None]:
    """A quarter of the runs train a scout, which picks the hard rows out of everything else."""
    makers = [recipe.traffic for recipe in training_recipes(classes, seed, runs)]
    first = _sample_all(makers[::4], feature_set, seed, None)
    scout = None
    if any(len(set(sample.labels)) > 1 for sample in first):
        scout = train_model(as_dataset(first, feature_set), settings=_SCOUT_SETTINGS, seed=seed)
    return first + _sample_all([m for number, m in enumerate(makers) if number % 4], feature_set, seed, scout), scout


def _itself(capture: LabelledTraffic) -> LabelledTraffic:
    return capture


def _sample_all(
    makers: Sequence[Callable[[], LabelledTraffic]], feature_set: str, seed: int, scout: Model | None
) -> list[Sample]:
    shares = [makers[start : start + _CAPTURES_PER_JOB] for start in range(0, len(makers), _CAPTURES_PER_JOB)]
    done = Parallel()(delayed(_sample_share)(share, feature_set, seed, scout) for share in shares)
    return [sample for samples in done for sample in samples]


def _sample_share(
    makers: Sequence[Callable[[], LabelledTraffic]], feature_set: str, seed: int, scout: Model | None
) -> list[Sample]:
    sampler = Sampler(feature_set, seed, scout)
    return [sampler.sample(make()) for make in makers]
