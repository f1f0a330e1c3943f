"""The default method: cluster the rows, grow a forest for each cluster, and calibrate a threshold."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from msgspec import Meta, Struct, structs
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from ids_daemon.features.extractor import Feature
from ids_daemon.methods import export
from ids_daemon.methods.base import apply_threshold
from ids_daemon.methods.dataset import Dataset, normal_first
from ids_daemon.methods.encoding import ColumnEncoder
from ids_daemon.methods.sampling import distinct_rows, inclusion_chances
from ids_daemon.model.clusters import MAX_CLUSTERS, Clusters
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import NORMAL
from ids_daemon.model.parts import Novelty
from ids_daemon.model.trees import MAX_DEPTH, MAX_TREES

_FOLDS = 3  # Every row is kept from one tree in this many, and those trees give its held-out score.
_FAR_ROW_SHARE = 0.02  # An expert also learns this share of other clusters' rows, so that it knows every class.


class Settings(Struct, frozen=True):
    clusters: Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)] = 4
    trees: Annotated[int, Meta(ge=_FOLDS, le=MAX_TREES)] = 96
    depth: Annotated[int, Meta(ge=1, le=MAX_DEPTH)] = 40
    leaf_size: Annotated[int, Meta(ge=1, le=10**9)] = 1
    split_share: Annotated[float, Meta(gt=0, le=1)] = 0.4
    """The share of the inputs that each split chooses from."""
    random_splits: bool = True
    """Draw each candidate threshold at random, as extremely randomised trees do."""
    rows_per_tree: Annotated[int, Meta(ge=10, le=10**9)] = 30_000
    overlap: Annotated[float, Meta(ge=0, le=100)] = 0.2
    """An expert also learns the rows that are at most this much farther from it than from their own centroid."""
    balance: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """From 0, which keeps the classes' weights, to 1, which makes them equal."""
    novelty: Annotated[float, Meta(ge=0, le=1)] = 0.3
    """The most that distance from the normal clusters can add to the attack score. 0 leaves that part out."""
    normal_clusters: Annotated[int, Meta(ge=1, le=MAX_CLUSTERS)] = 128
    false_alarms: Annotated[float, Meta(ge=0, le=1)] = 0.02
    """The share of held-out normal rows that may be flagged."""
    threshold: Annotated[float, Meta(gt=0, le=1)] | None = None
    """A fixed threshold, in place of the false-alarm budget."""
    lowest_threshold: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """The budget never sets the threshold below this. Easy training data would otherwise set it far too low."""


_DEFAULT = Settings()


class NearestClusterClassifier(ClassifierMixin, BaseEstimator):
    """See `Settings` for the parameters. If no class is `normal_label`, the most likely class is predicted.

    After `fit`, `held_out_scores_` has each row's attack score from the trees that were trained without it. For a
    normal row, those trees saw no row of its group.
    """

    def __init__(
        self,
        features: Sequence[Feature] | None = None,
        *,
        clusters: int = _DEFAULT.clusters,
        trees: int = _DEFAULT.trees,
        depth: int = _DEFAULT.depth,
        leaf_size: int = _DEFAULT.leaf_size,
        split_share: float = _DEFAULT.split_share,
        random_splits: bool = _DEFAULT.random_splits,
        rows_per_tree: int = _DEFAULT.rows_per_tree,
        overlap: float = _DEFAULT.overlap,
        balance: float = _DEFAULT.balance,
        novelty: float = _DEFAULT.novelty,
        normal_clusters: int = _DEFAULT.normal_clusters,
        false_alarms: float = _DEFAULT.false_alarms,
        threshold: float | None = _DEFAULT.threshold,
        lowest_threshold: float = _DEFAULT.lowest_threshold,
        normal_label: Any = NORMAL,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.features = features
        self.clusters = clusters
        self.trees = trees
        self.depth = depth
        self.leaf_size = leaf_size
        self.split_share = split_share
        self.random_splits = random_splits
        self.rows_per_tree = rows_per_tree
        self.overlap = overlap
        self.balance = balance
        self.novelty = novelty
        self.normal_clusters = normal_clusters
        self.false_alarms = false_alarms
        self.threshold = threshold
        self.lowest_threshold = lowest_threshold
        self.normal_label = normal_label
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        given_weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
        if not given_weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.normal_ = next((code for code, name in enumerate(self.classes_) if name == self.normal_label), None)
        normal = labels == self.normal_
        group = _normal_groups(groups, normal)

        # Copies of a row become one heavier row: otherwise a copy of a held-out row would be in the training set.
        kept, merged_into, weights = distinct_rows(X, labels + len(self.classes_) * (group + 1), given_weights)
        self.encoder_ = ColumnEncoder(self.features, log=True)
        points = np.ascontiguousarray(self.encoder_.fit_transform(X[kept], sample_weight=weights))
        weights *= np.bincount(labels[kept], weights)[labels[kept]] ** -self.balance
        self.clusters_ = find_clusters(points, weights, self.clusters, rng)
        held_out = self._grow_forests(points, labels[kept], weights, group[kept], rng)

        self.threshold_ = self.novelty_ = None
        if self.normal_ is not None and 0 < normal[kept].sum() < len(kept):
            if self.novelty:
                self.novelty_ = fit_novelty(
                    points, labels[kept], weights, self.normal_, self.normal_clusters, self.novelty, rng
                )
                self.novelty_.adjust(np.ascontiguousarray(points.T), held_out, self.normal_)
            self.held_out_scores_ = np.where(merged_into >= 0, 1 - held_out[merged_into, self.normal_], 0)
            scores, weights = self.held_out_scores_[normal], given_weights[normal]
            calibrated = max(budget_threshold(scores, weights, self.false_alarms), self.lowest_threshold)
            self.threshold_ = self.threshold or calibrated
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        points = self.encoder_.transform(validate_data(self, X, dtype=np.float32, reset=False))
        cluster, _ = self.clusters_.nearest(points.T)
        probabilities = np.zeros((len(points), len(self.classes_)))
        for index, forest in enumerate(self.forests_):
            members = np.flatnonzero(cluster == index)
            own = points[members]
            probabilities[members] = sum(self._tree_probabilities(tree, own) for tree in forest) / len(forest)
        if self.novelty_ and self.normal_ is not None:
            self.novelty_.adjust(points.T, probabilities, self.normal_)
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        if self.threshold_ is not None and self.normal_ is not None:
            apply_threshold(probabilities, self.normal_, self.threshold_)
        return self.classes_[probabilities.argmax(axis=1)]

    def export(self, dataset: Dataset) -> Model:
        """The model file's form of this estimator, which was fitted on `dataset`."""
        experts = [
            export.trees_expert(
                [export.tree_from_sklearn(tree)._replace(value=self._node_values(tree)) for tree in forest],
                self.classes_,
            )
            for forest in self.forests_
        ]
        novelty = self.novelty_
        if novelty:
            places = np.array([normal_first(self.classes_).index(name) for name in self.classes_], np.int16)
            novelty = structs.replace(novelty, attack_labels=places[novelty.attack_labels])
        inputs, centroids = self.encoder_.inputs_, self.clusters_.centroids
        return export.assemble(dataset, inputs, experts, centroids, self.threshold_, novelty=novelty)

    def _grow_forests(
        self,
        points: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        group: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Fit `forests_`, and return each row's class probabilities from the trees that it was kept from."""
        columns = np.ascontiguousarray(points.T)
        cluster, nearest = self.clusters_.nearest(columns)
        folds = [_draw_folds(group, rng) for _ in range(0, self.trees, _FOLDS)]
        held_out, votes = np.zeros((len(points), len(self.classes_))), np.zeros(len(points))
        self.forests_ = []
        for index, centroid in enumerate(self.clusters_.centroids):
            _, squares = Clusters(centroid[None], self.clusters_.weights).nearest(columns)
            share = np.where(squares <= nearest * (1 + self.overlap) ** 2, 1, _FAR_ROW_SHARE)
            chances = inclusion_chances(weights * share, self.rows_per_tree * _FOLDS / (_FOLDS - 1), share)
            tree_weights = weights * share / chances
            forest = Parallel(self.n_jobs, prefer="threads")(
                delayed(self._grow_tree)(
                    points, labels, tree_weights, chances, folds[number // _FOLDS] != number % _FOLDS, seed
                )
                for number, seed in enumerate(rng.integers(2**31, size=self.trees))
            )
            members = np.flatnonzero(cluster == index)
            for number, tree in enumerate(forest):
                unseen = members[folds[number // _FOLDS][members] == number % _FOLDS]
                held_out[unseen] += self._tree_probabilities(tree, points[unseen])
                votes[unseen] += 1
            self.forests_.append(forest)
        return held_out / np.maximum(votes, 1)[:, None]

    def _grow_tree(
        self,
        points: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        chances: np.ndarray,
        allowed: np.ndarray,
        seed: int,
    ) -> DecisionTreeClassifier:
        drawn = np.flatnonzero(allowed & (np.random.default_rng(seed).random(len(points)) < chances))
        if not len(drawn):  # Only with a handful of rows.
            drawn = np.arange(len(points))
        tree = DecisionTreeClassifier(
            splitter="random" if self.random_splits else "best",
            max_depth=self.depth,
            min_samples_leaf=self.leaf_size,
            max_features=float(self.split_share),
            random_state=seed,
        )
        return tree.fit(np.asfortranarray(points[drawn]), labels[drawn], weights[drawn], check_input=False)

    def _node_values(self, tree: DecisionTreeClassifier) -> np.ndarray:
        """The probabilities of all classes at each node, though the tree may have seen only some."""
        values = np.zeros((tree.tree_.node_count, len(self.classes_)))
        values[:, tree.classes_] = tree.tree_.value[:, 0]
        return values

    def _tree_probabilities(self, tree: DecisionTreeClassifier, points: np.ndarray) -> np.ndarray:
        return self._node_values(tree)[tree.apply(points, check_input=False)]


def _normal_groups(groups: Any, normal: np.ndarray) -> np.ndarray:
    """A number for each normal row's group, and -1 for rows that are held out one by one.

    Attacks are never held out by group: a class that only one capture shows would be lost to a third of the trees.
    """
    codes = np.full(len(normal), -1)
    if groups is not None:
        names, numbers = np.unique(np.asarray(groups)[normal], return_inverse=True)
        if len(names) >= _FOLDS:
            codes[normal] = numbers
    return codes


def _draw_folds(group: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    folds = rng.integers(_FOLDS, size=len(group), dtype=np.int8)
    folds[group >= 0] = rng.permutation(group.max() + 1)[group[group >= 0]] % _FOLDS
    return folds


def train(dataset: Dataset, settings: Settings, seed: int) -> tuple[NearestClusterClassifier, Model]:
    jobs = effective_n_jobs(None)  # As many as the caller's `parallel_config` allows.
    estimator = NearestClusterClassifier(dataset.features, **structs.asdict(settings), n_jobs=jobs, random_state=seed)
    estimator.fit(dataset.rows, dataset.labels, dataset.weights, dataset.groups)
    flagged, normal = estimator.held_out_scores_ >= estimator.threshold_, dataset.labels == NORMAL
    weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
    held_out = {
        name: round(float(np.average(flagged[rows], weights=weights[rows])), 6)
        for name, rows in (("false_alarm_rate", normal), ("detection_rate", ~normal))
    }
    return estimator, estimator.export(dataset).with_manifest(scores={"held-out training rows": held_out})


_ROWS_FOR_CENTROIDS = 50_000
_CLUSTERS_PER_ATTACK_CLASS = 24
_NORMAL_ROWS_WITHIN_RADIUS = 0.99


def find_clusters(points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator) -> Clusters:
    """Weighted k-means on a subset of the rows."""
    chances = inclusion_chances(weights, _ROWS_FOR_CENTROIDS)
    drawn = rng.random(len(points)) < chances
    search = KMeans(min(count, drawn.sum()), n_init=1, max_iter=50, random_state=rng.integers(2**31))
    # One thread keeps the order of floating-point sums fixed, so the same seed gives the same model.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        search.fit(points[drawn], sample_weight=(weights / chances)[drawn])
    return _evenly_weighted(search.cluster_centers_)


def fit_novelty(
    points: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    normal_label: int,
    normal_clusters: int,
    weight: float,
    rng: np.random.Generator,
) -> Novelty:
    """The model part that raises the attack score of rows far from every cluster of normal rows."""
    normal = labels == normal_label
    clusters = find_clusters(points[normal], weights[normal], normal_clusters, rng)
    squares = clusters.nearest(np.ascontiguousarray(points[normal].T))[1]
    edge = np.quantile(squares, _NORMAL_ROWS_WITHIN_RADIUS, weights=weights[normal], method="inverted_cdf")
    attack_labels = np.unique(labels[~normal])
    each = min(_CLUSTERS_PER_ATTACK_CLASS, MAX_CLUSTERS // len(attack_labels))
    found = [find_clusters(points[labels == code], weights[labels == code], each, rng) for code in attack_labels]
    attacks = _evenly_weighted(np.vstack([one.centroids for one in found]))
    owners = np.repeat(attack_labels, [len(one.centroids) for one in found]).astype(np.int16)
    return Novelty(clusters, max(float(edge) ** 0.5, 0.1), weight, attacks, owners)


def _evenly_weighted(centroids: np.ndarray) -> Clusters:
    return Clusters(centroids.astype(np.float32), np.ones(centroids.shape[1], np.float32))


_SAME_SCORE = 1e-5


def budget_threshold(normal_scores: np.ndarray, weights: np.ndarray, false_alarms: float) -> float:
    """A threshold that flags at most the share `false_alarms` of these held-out normal rows, by weight, if possible.

    It lies midway between two scores, so that rounding cannot move a row across it.
    """
    order = np.argsort(-normal_scores, kind="stable")
    over_budget = np.cumsum(weights[order]) > false_alarms * weights.sum()
    highest_passed = normal_scores[order[over_budget.argmax()]] if over_budget.any() else 0.0
    lowest_flagged = normal_scores[normal_scores > highest_passed + _SAME_SCORE].min(initial=1.0)
    return float(min((highest_passed + lowest_flagged) / 2, 1 - _SAME_SCORE))
