"""A bounded sample of a capture's rows, so that a flood of a million flows counts no more than a scan of twenty."""

import zlib
from typing import NamedTuple

import numpy as np

from ids_daemon.features.meter import Meter
from ids_daemon.features.sets import FEATURE_SETS
from ids_daemon.flows.record import LOOKED
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.model.classes import NORMAL
from ids_daemon.model.file import Model
from ids_daemon.model.scorer import Scorer
from ids_daemon.training.captures.labelled import KnownAttack, LabelledTraffic
from ids_daemon.training.captures.telling import NOT_YET, TELLING, strength

_ATTACK_ROWS, _NOT_YET_ROWS, _NORMAL_ROWS, _BYSTANDER_ROWS = 100, 25, 250, 60
_HEAVIEST_ROW = 10
_EASY_ROW = 0.01


class Sample(NamedTuple):
    rows: np.ndarray
    labels: np.ndarray
    kinds: np.ndarray
    weights: np.ndarray
    source: str


class Sampler:
    """With a `scout` model, the rows that it gets wrong are the likeliest to be drawn."""

    def __init__(self, feature_set: str, seed: int, scout: Model | None = None) -> None:
        self._meter, self._seed = Meter(feature_set, FlowSettings()), seed
        self._columns = FEATURE_SETS[feature_set].columns
        self._gated = feature_set == "sensor"
        self._scout = Scorer(scout, self._columns.features) if scout else None

    def sample(self, capture: LabelledTraffic) -> Sample:
        dice = np.random.default_rng([self._seed, zlib.crc32(f"{capture.source} {capture.name}".encode())])
        width = len(self._columns.features)
        normal = _Reservoir(NORMAL, NORMAL, _BYSTANDER_ROWS if capture.attacks else _NORMAL_ROWS, width, dice)
        not_yet = _Reservoir(NORMAL, NORMAL, _NOT_YET_ROWS, width, dice)
        attacks = [
            (_Progress(known), _Reservoir(known.label, known.kind, _ATTACK_ROWS, width, dice))
            for known in capture.attacks
        ]
        for step in self._meter.measure_all(capture.read()):
            if not len(step.picks):
                continue
            rows, looks, innocent = step.values, step.looks[step.picks], np.ones(len(step.picks), bool)
            chances = self._scout.score(rows).probabilities if self._scout else None
            for progress, kept in attacks:
                own = np.flatnonzero(innocent & progress.known.covers(looks))
                innocent[own] = False
                if not progress.known.faint:
                    order, levels = self._judge(progress, rows[own], looks[own])
                    # The beginning counts most: that is where an alert is due.
                    urgency = 50 / (50 + order)
                    for reservoir, chosen in ((kept, levels >= TELLING), (not_yet, levels < NOT_YET)):
                        self._offer(reservoir, rows, own[chosen], chances, urgency[chosen])
            self._offer(normal, rows, np.flatnonzero(innocent), chances, 1.0)
        parts = [normal, not_yet, *(kept for _, kept in attacks)]
        counts = [len(part.rows) for part in parts]
        return Sample(
            rows=np.concatenate([part.rows for part in parts]),
            labels=np.repeat(np.array([part.label for part in parts], object), counts),
            kinds=np.repeat(np.array([part.kind for part in parts], object), counts),
            weights=np.repeat([part.row_weight for part in parts], counts),
            source=capture.source,
        )

    def _judge(self, progress: "_Progress", rows: np.ndarray, looks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        order, flows, packets = progress.advance(looks)
        if not self._gated:
            return order, np.ones(len(rows))
        return order, strength(
            progress.known.label, dict(zip(self._columns.names, rows.T, strict=True)), flows, packets
        )

    def _offer(
        self,
        reservoir: "_Reservoir",
        rows: np.ndarray,
        chosen: np.ndarray,
        chances: np.ndarray | None,
        urgency: np.ndarray | float,
    ) -> None:
        error = np.ones(len(chosen))
        if self._scout and chances is not None and reservoir.label in (known := self._scout.model.manifest.class_names):
            error = (1 - chances[chosen, known.index(reservoir.label)]) ** 2 + _EASY_ROW
        reservoir.offer(rows[chosen], urgency * error)


class _Progress:
    """How far an attack has come."""

    def __init__(self, known: KnownAttack) -> None:
        self.known = known
        self._totals = np.zeros((3, 1), np.int64)

    def advance(self, looks: np.ndarray) -> np.ndarray:
        """The attack's rows, flows and packets up to each look."""
        packets = (looks["packets"] - looks["looked_packets"])[np.arange(len(looks)), looks["actor"]]
        steps = np.stack([np.ones(len(looks), np.int64), looks["looked_state"] & LOOKED == 0, packets])
        totals = self._totals + steps.cumsum(axis=1)
        self._totals += steps.sum(axis=1, keepdims=True)
        return totals


class _Reservoir:
    """A weighted random sample of a stream of rows."""

    def __init__(self, label: str, kind: str, size: int, width: int, dice: np.random.Generator) -> None:
        self.label, self.kind, self.rows = label, kind, np.empty((0, width), np.float32)
        self._size, self._dice, self._keys = size, dice, np.empty(0)

    @property
    def row_weight(self) -> float:
        """An attack that has few rows counts as much as one that has many."""
        return 1.0 if self.label == NORMAL else min(self._size / max(len(self.rows), 1), _HEAVIEST_ROW)

    def offer(self, rows: np.ndarray, weights: np.ndarray) -> None:
        keys = np.concatenate([self._keys, self._dice.exponential(size=len(rows)) / weights])
        kept = np.sort(np.argsort(keys, kind="stable")[: self._size])
        self._keys, self.rows = keys[kept], np.concatenate([self.rows, rows], dtype=np.float32)[kept]
