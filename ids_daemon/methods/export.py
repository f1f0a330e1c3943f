"""Builders that turn fitted estimators, or plain arrays, into the parts of a model file.

Experts name their classes, so each may know only some of the model's. They all see every input.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ids_daemon.errors import UserError
from ids_daemon.methods.dataset import Dataset, normal_first
from ids_daemon.model.checks import InvalidModel
from ids_daemon.model.clusters import Clusters
from ids_daemon.model.experts import Expert, NaiveBayes, Network, SupportVectors
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import Manifest, TrainingData, class_spec
from ids_daemon.model.parts import Novelty, Parts
from ids_daemon.model.transform import Input, columns_of
from ids_daemon.model.trees import LEAF, Trees


class Tree(NamedTuple):
    """A binary tree laid out as in scikit-learn: node 0 is the root, and `input <= threshold` goes left."""

    left: np.ndarray
    """Negative at a leaf."""
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    """For each node, a count or a probability for each class."""


def assemble(
    dataset: Dataset,
    inputs: Sequence[Input],
    experts: Sequence[Expert],
    centroids: np.ndarray | None = None,
    threshold: float | None = None,
    distance_weights: np.ndarray | None = None,
    novelty: Novelty | None = None,
) -> Model:
    """A model with one expert for each centroid. Without a threshold, the most likely class wins."""
    rows_by_class = dataset.rows_by_class
    classes = normal_first(rows_by_class)
    manifest = Manifest(
        feature_set=dataset.feature_set,
        columns=columns_of(inputs),
        classes=[class_spec(name) for name in classes],
        training_data=TrainingData(list(dataset.files), rows_by_class, dict(dataset.notes)),
    )
    clusters = Clusters(
        _float32(np.zeros((1, len(inputs))) if centroids is None else centroids),
        _float32(np.ones(len(inputs)) if distance_weights is None else distance_weights),
    )
    thresholds = [float(threshold or 0)] * len(classes)
    parts = Parts(list(inputs), clusters, list(experts), thresholds, most_likely=threshold is None, novelty=novelty)
    try:
        parts.check(manifest)
    except InvalidModel as error:
        raise UserError(f"cannot export the model: {error}; train it with other settings") from error
    return Model(manifest, parts)


def tree_from_sklearn(estimator: Any) -> Tree:
    tree = estimator.tree_
    return Tree(tree.children_left, tree.children_right, tree.feature, tree.threshold, tree.value[:, 0])


def trees_expert(trees: Sequence[Tree], classes: Iterable[str], weights: Sequence[float] | None = None) -> Trees:
    """The weighted average of trees whose values are all over `classes`."""
    sizes = [len(tree.left) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    left, right, feature, threshold, value = (np.concatenate(field) for field in zip(*trees, strict=True))
    children = np.column_stack([left, right]) + np.repeat(roots, sizes)[:, None]
    levels = [roots]
    while len(level := levels[-1]):
        levels.append(children[level[left[level] >= 0]].ravel())
    order = np.concatenate(levels)
    split = left[order] >= 0
    exact, leaves = threshold[order[split]], value[order[~split]]
    # Inputs are float32, so the largest float32 that is not above a threshold splits them just as it does.
    rounded = _float32(exact)
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    shares = np.ones(len(trees)) if weights is None else np.asarray(weights)
    return Trees(
        _names(classes),
        _float32(shares / shares.sum()),
        np.where(split, feature[order], LEAF).astype(np.int16),
        rounded,
        _float32(leaves / leaves.sum(axis=1, keepdims=True)),
    )


def label_expert(label: str | Mapping[str, float]) -> Trees:
    """Always the same class, or the same distribution over classes: a tree of one leaf."""
    shares = {label: 1.0} if isinstance(label, str) else label
    none = np.array([-1])
    return trees_expert([Tree(none, none, none, np.zeros(1), np.array([list(shares.values())]))], shares)


def network_expert(
    hidden: tuple[np.ndarray, np.ndarray],
    output: tuple[np.ndarray, np.ndarray],
    classes: Iterable[str],
    activation: Literal["tanh", "bipolar"] = "tanh",
    squash: Literal["softmax", "sigmoid"] = "softmax",
) -> Network:
    """Each layer is (weights[from, to], bias). `bipolar` is 2 / (1 + exp(-x)) - 1, which is tanh(x / 2).

    With `sigmoid`, the outputs' logistic values, that is (1 + bipolar) / 2, are scaled to sum to 1. A single output
    for two classes gives the second class its logistic value.
    """
    names, slope = _names(classes), 0.5 if activation == "bipolar" else 1.0
    weights, bias = map(_float64, output)
    if len(bias) == 1 and len(names) == 2:
        weights, bias, squash = np.hstack([-weights, weights]), np.hstack([-bias, bias]), "sigmoid"
    return Network(names, slope * _float64(hidden[0]), slope * _float64(hidden[1]), weights, bias, squash)


def svm_expert(
    coefficients: np.ndarray,
    intercepts: np.ndarray,
    classes: Iterable[str],
    vectors: np.ndarray | None = None,
    gamma: float = 0.0,
    one_vs_one: bool = False,
) -> SupportVectors:
    """Coefficients are [input, decision] for a linear machine, and [vector, decision] with RBF `vectors`.

    A single decision for two classes is positive for the second, as scikit-learn shows it.
    """
    names, coefficients, intercepts = _names(classes), _float64(coefficients), _float64(intercepts)
    if len(intercepts) == 1 and len(names) == 2:
        coefficients, intercepts, one_vs_one = -coefficients, -intercepts, True
    stored = None if vectors is None else _float32(vectors)
    return SupportVectors(names, stored, float(gamma), coefficients, intercepts, one_vs_one)


def naive_bayes_expert(
    priors: np.ndarray, means: np.ndarray, variances: np.ndarray, classes: Iterable[str]
) -> NaiveBayes:
    return NaiveBayes(_names(classes), _float64(priors), _float64(means), _float64(variances))


def expert_from_sklearn(estimator: Any, classes: Iterable[str] | None = None) -> Expert:
    """A tree, a forest, an SVC, a linear classifier, GaussianNB, or an MLPClassifier with one tanh layer.

    Give `classes` when the estimator's own `classes_` are codes rather than names.
    """
    names = _names(estimator.classes_ if classes is None else classes)
    if hasattr(estimator, "tree_") or hasattr(estimator, "estimators_"):
        return trees_expert([tree_from_sklearn(tree) for tree in getattr(estimator, "estimators_", [estimator])], names)
    if hasattr(estimator, "theta_"):
        return naive_bayes_expert(estimator.class_prior_, estimator.theta_, estimator.var_, names)
    if hasattr(estimator, "coefs_") and len(estimator.coefs_) == 2 and estimator.activation == "tanh":
        hidden, output = zip(estimator.coefs_, estimator.intercepts_, strict=True)
        return network_expert(hidden, output, names)
    if getattr(estimator, "kernel", None) == "rbf":
        coefficients, vectors = _pair_coefficients(estimator), estimator.support_vectors_
        return svm_expert(coefficients, estimator.intercept_, names, vectors, estimator._gamma, one_vs_one=True)
    if hasattr(estimator, "coef_"):
        return svm_expert(estimator.coef_.T, estimator.intercept_, names, one_vs_one=hasattr(estimator, "support_"))
    raise TypeError(f"no expert can stand for {estimator!r}")


def _pair_coefficients(svc: Any) -> np.ndarray:
    """Unfold libsvm's table, where each vector has one coefficient against each other class."""
    owner = np.repeat(np.arange(len(svc.classes_)), svc.n_support_)
    pairs = zip(*np.triu_indices(len(svc.classes_), 1), strict=True)
    return np.column_stack([svc.dual_coef_[b - 1] * (owner == a) + svc.dual_coef_[a] * (owner == b) for a, b in pairs])


def _names(classes: Iterable[str]) -> list[str]:
    return [str(name) for name in classes]


def _float32(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _float64(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array, np.float64)
