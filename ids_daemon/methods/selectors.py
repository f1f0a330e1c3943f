"""Feature selectors, and the mutual information that they share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import xlogy
from sklearn.base import BaseEstimator, clone
from sklearn.utils import check_random_state

from ids_daemon.methods.base import Seed, Selector, column_mask
from ids_daemon.methods.reducers import capped_rows


class Information(NamedTuple):
    """Mutual information in bits. The diagonal of `between` holds each feature's entropy."""

    between: np.ndarray
    with_class: np.ndarray
    class_entropy: float


def mutual_information(X: np.ndarray, labels: np.ndarray, nominal: np.ndarray) -> Information:
    """Numeric columns are first binned by Fayyad and Irani's supervised discretisation."""
    columns = [*(_bins(X[:, column], labels, nominal[column]) for column in range(X.shape[1])), labels]
    sizes = [column.max() + 1 for column in columns]
    joint = np.empty((len(columns), len(columns)))
    for first, column in enumerate(columns):
        for second in range(first + 1):
            pairs = np.bincount(column * sizes[second] + columns[second])
            joint[first, second] = joint[second, first] = _bits(pairs) / len(X)
    entropy = joint.diagonal()
    shared = entropy[:, None] + entropy - joint
    shared[shared < 1e-12] = 0
    return Information(shared[:-1, :-1], shared[-1, :-1], entropy[-1])


def _bins(column: np.ndarray, labels: np.ndarray, nominal: bool) -> np.ndarray:
    values, ranks = np.unique(column, return_inverse=True)
    if nominal:
        return ranks
    classes = labels.max() + 1
    table = np.bincount(ranks * classes + labels, minlength=len(values) * classes).reshape(-1, classes)
    return np.searchsorted(description_length_cuts(table), np.arange(len(values)), side="right")[ranks]


def description_length_cuts(table: np.ndarray) -> list[int]:
    """The rows of a table of values by classes at which a new bin starts."""
    cuts, pending = [], [(0, len(table))]
    while pending:
        start, end = pending.pop()
        if cut := _worthwhile_cut(table[start:end]):
            cuts.append(start + cut)
            pending += [(start, start + cut), (start + cut, end)]
    return sorted(cuts)


def _worthwhile_cut(table: np.ndarray) -> int:
    """The cut of least class entropy if it saves more bits than describing it costs, else 0."""
    if len(table) < 2:
        return 0
    whole, low = table.sum(axis=0), table.cumsum(axis=0)[:-1]
    best = int(np.argmin(_bits(low) + _bits(whole - low)))
    parts = np.array([whole, low[best], whole - low[best]])
    bits, classes = _bits(parts), np.count_nonzero(parts, axis=1)
    codebooks = classes * bits / parts.sum(axis=1)
    cost = np.log2(len(low)) + np.log2(3.0 ** classes[0] - 2) - (codebooks[0] - codebooks[1:].sum())
    return best + 1 if bits[0] - bits[1:].sum() > max(cost, 1e-9) else 0


def _bits(counts: np.ndarray) -> np.ndarray:
    """The entropy along the last axis, times the number of rows counted."""
    total = counts.sum(axis=-1)
    return (xlogy(total, total) - xlogy(counts, counts).sum(axis=-1)) / np.log(2)


class WindowDmiSelector(Selector):
    """Starts from the two windows of `window` adjacent columns that share most information, then adds features.

    A feature f joins while I(class; f) - mean over the chosen s of I(f; s) / I(class; f) exceeds `threshold`.
    One that says nothing about the class is never kept. `windows_` holds the columns of the two windows.
    """

    def __init__(self, window: int = 5, threshold: float = 0.0) -> None:
        self.window = window
        self.threshold = threshold

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        information = mutual_information(X, labels, np.zeros(X.shape[1], bool))
        relevant = information.with_class > 0
        self.windows_ = _most_dependent_windows(information.between, min(self.window, X.shape[1] // 2))
        self.support_ = np.isin(np.arange(X.shape[1]), self.windows_) & relevant
        if not self.support_.any():
            self.support_[information.with_class.argmax()] = True
        while len(candidates := np.flatnonzero(relevant & ~self.support_)):
            gain = self._gain(information, candidates)
            if gain.max() <= self.threshold:
                break
            self.support_[candidates[gain.argmax()]] = True
        return self

    def _gain(self, information: Information, candidates: np.ndarray) -> np.ndarray:
        relevance = information.with_class[candidates]
        return relevance - information.between[candidates][:, self.support_].mean(axis=1) / relevance


def _most_dependent_windows(between: np.ndarray, window: int) -> np.ndarray:
    if not window:
        return np.empty((2, 0), int)
    dependence = sliding_window_view(between, (window, window)).sum(axis=(2, 3))
    first, second = np.triu_indices(len(dependence), window)  # Windows that do not overlap.
    best = dependence[first, second].argmax()
    return np.array([[first[best]], [second[best]]]) + np.arange(window)


class FeatureRemovalSelector(Selector):
    """Refits `estimator` without each feature in turn, and keeps the `n_features` that cost the most accuracy.

    Each refit learns from half of a subset of `max_rows` and is scored on the other half; `accuracy_without_`
    holds the scores. Removing a redundant feature costs nothing, so ties go by mutual information with the class.
    """

    def __init__(
        self, estimator: BaseEstimator, n_features: int = 12, max_rows: int = 8000, random_state: Seed = None
    ) -> None:
        self.estimator = estimator
        self.n_features = n_features
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        rng = check_random_state(self.random_state)
        rows = rng.permutation(capped_rows(labels, self.max_rows, rng))
        rows = rows[np.argsort(labels[rows], kind="stable")]
        # The subset favours rare classes. Weighing its rows makes the accuracy that of the whole table.
        weights = (np.bincount(labels) / np.bincount(labels[rows]))[labels[rows]]
        X, labels = X[rows], labels[rows]
        features = np.arange(X.shape[1])
        self.accuracy_without_ = np.zeros(len(features))
        if len(features) > self.n_features:
            self.accuracy_without_[:] = [self._accuracy(X[:, features != gone], labels, weights) for gone in features]
        relevance = mutual_information(X, labels, np.zeros(len(features), bool)).with_class
        self.ranking_ = np.lexsort((-relevance, self.accuracy_without_))
        self.support_ = np.isin(features, self.ranking_[: self.n_features])
        return self

    def _accuracy(self, X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        # The rows are in order of class, so taking every other one stratifies.
        if len(np.unique(labels[::2])) < 2:
            return 0.0
        predicted = clone(self.estimator).fit(X[::2], labels[::2]).predict(X[1::2])
        return np.average(predicted == labels[1::2], weights=weights[1::2])


class BatCfsSelector(Selector):
    """Hall's correlation-based feature selection (CFS), searched by the bat algorithm.

    Keeps features that correlate with the class and not with each other, by symmetric uncertainty.
    `nominal` lists the columns that hold categories. `curve_` is the best merit after each iteration.
    """

    def __init__(
        self, nominal: Sequence[int] = (), bats: int = 30, iterations: int = 200, random_state: Seed = None
    ) -> None:
        self.nominal = nominal
        self.bats = bats
        self.iterations = iterations
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        X, labels = self._training_data(X, y)
        information = mutual_information(X, labels, column_mask(self.nominal, X))
        entropy = information.between.diagonal()
        self.relevance_ = _ratio(2 * information.with_class, entropy + information.class_entropy)
        self.redundancy_ = _ratio(2 * information.between, entropy[:, None] + entropy)
        np.fill_diagonal(self.redundancy_, 1)
        rng = check_random_state(self.random_state)
        self.support_, self.curve_ = bat_search(self.merit, X.shape[1], self.bats, self.iterations, rng)
        if not self.support_.any():
            self.support_[self.relevance_.argmax()] = True
        return self

    def merit(self, masks: np.ndarray) -> np.ndarray:
        """The CFS merit of a feature mask, or of each of a stack of them."""
        return _ratio(masks @ self.relevance_, np.sqrt(((masks @ self.redundancy_) * masks).sum(axis=-1)))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.inf)


_HIGHEST_FREQUENCY = 2.0
_FINAL_PULSE_RATE = 0.5
_COOLING = 0.9  # Yang's alpha and gamma.


def bat_search(
    merit: Callable[[np.ndarray], np.ndarray], size: int, bats: int, iterations: int, rng: np.random.RandomState
) -> tuple[np.ndarray, list[float]]:
    """Yang's bat algorithm. Returns the best mask of `size` items, and the best merit after each iteration.

    `merit` scores a stack of masks. Velocities turn into flips by the V-shaped rule of the binary bat algorithm.
    """
    position = rng.rand(bats, size) < rng.rand(bats, 1)
    velocity = np.zeros((bats, size))
    loudness, pulse_rate = np.ones(bats), np.zeros(bats)
    fitness = merit(position)
    best, curve = position[fitness.argmax()].copy(), [float(fitness.max())]
    for iteration in range(1, iterations + 1):
        frequency = rng.uniform(0, _HIGHEST_FREQUENCY, (bats, 1))
        velocity = np.where(position == best, 0, velocity + frequency)
        flown = position ^ (rng.rand(bats, size) < 2 / np.pi * np.arctan(np.pi / 2 * velocity))
        # A walk around the best subset flips one item on average, and up to two more while the bats are loud.
        walked = best ^ (rng.rand(bats, size) < min(0.5, (1 + 2 * loudness.mean()) / size))
        candidate = np.where(rng.rand(bats, 1) > pulse_rate[:, None], walked, flown)
        found = merit(candidate)
        moved = (found > fitness) & (rng.rand(bats) < loudness)
        position[moved], fitness[moved] = candidate[moved], found[moved]
        loudness[moved] *= _COOLING
        pulse_rate[moved] = _FINAL_PULSE_RATE * (1 - np.exp(-_COOLING * iteration))
        if found.max() > curve[-1]:
            best = candidate[found.argmax()].copy()
        curve.append(max(curve[-1], float(found.max())))
    return best, curve
