"""Training rows from labelled traffic."""

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ids_daemon.features.meter import Meter
from ids_daemon.features.sets import FEATURE_SETS
from ids_daemon.flows.record import FIRST
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.model.classes import NORMAL
from ids_daemon.training.captures.generated import training_recipes
from ids_daemon.training.captures.labelled import KnownAttack, LabelledTraffic
from ids_daemon.training.captures.labels import read_label_tables
from ids_daemon.training.dataset import Dataset, source_file

SENSOR_SETTINGS = {"trees": 36, "depth": 18, "leaf_size": 3, "rows_per_tree": 40_000, "false_alarms": 0.003}

_ATTACK_ROWS, _NORMAL_ROWS, _BYSTANDER_ROWS = 200, 400, 100
# An attack's first flows cannot be told from ordinary ones, so they teach nothing.
_UNTELLING_FLOWS = {"scan": 9, "flood": 40, "slow-dos": 20, "brute-force": 4}
_TELLING_PACKETS = 50


class Sample(NamedTuple):
    """The rows that stand for one capture."""

    rows: np.ndarray
    labels: np.ndarray
    kinds: np.ndarray
    source: str


def labelled_rows(tables: Sequence[Path], feature_set: str, seed: int, with_scenarios: bool = False) -> Dataset:
    captures = read_label_tables(tables)
    samples = sample_all(captures, feature_set, seed)
    if with_scenarios:
        classes = {attack.label for capture in captures for attack in capture.attacks}
        samples += sample_all((recipe.traffic() for recipe in training_recipes(classes, seed)), feature_set, seed)
    files = [source_file(c.path, len(sample.rows)) for c, sample in zip(captures, samples, strict=False) if c.path]
    return as_dataset(samples, feature_set, files)


def as_dataset(samples: Sequence[Sample], feature_set: str, files: list | None = None) -> Dataset:
    return Dataset(
        feature_set,
        FEATURE_SETS[feature_set].columns.features,
        rows=np.concatenate([sample.rows for sample in samples]),
        labels=np.concatenate([sample.labels for sample in samples]),
        kinds=np.concatenate([sample.kinds for sample in samples]),
        groups=np.repeat(np.array([sample.source for sample in samples], object), [len(s.rows) for s in samples]),
        files=files or [],
    )


def sample_all(captures: Iterable[LabelledTraffic], feature_set: str, seed: int) -> list[Sample]:
    meter = Meter(feature_set, FlowSettings())
    return [_sample(capture, meter, seed) for capture in captures]


def _sample(capture: LabelledTraffic, meter: Meter, seed: int) -> Sample:
    """A bounded number of rows, so that a flood of a million flows counts no more than a scan of twenty."""
    dice = np.random.default_rng([seed, zlib.crc32(capture.name.encode()), zlib.crc32(capture.source.encode())])
    normal = _Reservoir(_BYSTANDER_ROWS if capture.attacks else _NORMAL_ROWS, dice)
    attacks = [_AttackRows(attack, dice) for attack in capture.attacks]
    for step in meter.measure_all(capture.read()):
        looks, innocent = step.looks[step.picks], np.ones(len(step.picks), bool)
        for attack in attacks:
            own = innocent & attack.known.covers(looks)
            attack.offer(step.values[own], looks[own])
            innocent &= ~own
        normal.offer(step.values[innocent], np.ones(innocent.sum()))
    parts = [(normal, NORMAL, NORMAL), *((attack.kept, attack.known.label, attack.known.kind) for attack in attacks)]
    counts = [len(part[0].rows) for part in parts]
    labels, kinds = (np.repeat(np.array([part[place] for part in parts], object), counts) for place in (1, 2))
    return Sample(np.concatenate([part[0].rows for part in parts]), labels, kinds, capture.source)


class _Reservoir:
    """A weighted random sample of a stream of rows."""

    def __init__(self, size: int, dice: np.random.Generator) -> None:
        self._size, self._dice = size, dice
        self._keys = np.empty(0)
        self.rows = np.empty((0, 0), np.float32)

    def offer(self, rows: np.ndarray, weights: np.ndarray) -> None:
        keys = np.concatenate([self._keys, self._dice.exponential(size=len(rows)) / weights])
        kept = np.sort(np.argsort(keys, kind="stable")[: self._size])
        pool = np.concatenate([self.rows.reshape(-1, rows.shape[1]), rows], dtype=np.float32)
        self._keys, self.rows = keys[kept], pool[kept]


class _AttackRows:
    def __init__(self, known: KnownAttack, dice: np.random.Generator) -> None:
        self.known, self.kept = known, _Reservoir(0 if known.faint else _ATTACK_ROWS, dice)
        self._flows = self._rows = 0

    def offer(self, rows: np.ndarray, looks: np.ndarray) -> None:
        is_new = (looks["event"] & FIRST != 0) | (looks["looked_state"] == 0)
        flows, order = self._flows + np.cumsum(is_new), self._rows + np.arange(len(rows))
        self._flows, self._rows = self._flows + int(is_new.sum()), self._rows + len(rows)
        telling = (flows > _UNTELLING_FLOWS.get(self.known.label, 0)) | (looks["packets"].max(1) >= _TELLING_PACKETS)
        # The beginning counts most: that is where an alert is due.
        self.kept.offer(rows[telling], 1 / (50 + order[telling]))
