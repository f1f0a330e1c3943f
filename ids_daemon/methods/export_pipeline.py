"""Turning a fitted pipeline of this package's estimators into a model."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import Pipeline

from ids_daemon.methods import export
from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.encoding import ColumnEncoder
from ids_daemon.methods.experts import AttackThreshold, BipolarNetwork, ClusterExperts
from ids_daemon.methods.reducers import ReducedClassifier
from ids_daemon.methods.trees import C45Classifier, ForestPAClassifier, flatten
from ids_daemon.model.experts import Expert
from ids_daemon.model.file import Model


def export_model(estimator: Any, dataset: Dataset) -> Model:
    """The model of an estimator that was fitted on the dataset.

    The estimator must hold, in this order, a ColumnEncoder, any selectors, and an expert or a ClusterExperts.
    """
    *stages, last = _stages(estimator)
    encoders = [stage for stage in stages if isinstance(stage, ColumnEncoder)]
    if len(encoders) != 1:
        raise TypeError("a model needs exactly one ColumnEncoder")
    inputs, threshold = encoders[0].inputs_, None
    for stage in stages:
        if isinstance(stage, AttackThreshold):
            threshold = stage.threshold
        elif hasattr(stage, "get_support"):
            inputs = list(compress(inputs, stage.get_support()))
        elif stage is not encoders[0]:
            raise TypeError(f"a model cannot hold {stage!r}")
    if not isinstance(last, ClusterExperts):
        return export.assemble(dataset, inputs, [_expert(last, last.classes_)], threshold=threshold)
    experts = [_expert(expert, last.classes_[expert.classes_]) for expert in last.experts_]
    return export.assemble(dataset, inputs, experts, last.cluster_centers_, threshold)


def _stages(estimator: Any) -> Iterator[Any]:
    """What scoring passes through, in order."""
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from _stages(step)
    elif isinstance(estimator, ReducedClassifier):
        yield from _stages(estimator.estimator_)
    else:
        yield estimator
        if isinstance(estimator, AttackThreshold):
            yield from _stages(estimator.estimator_)


def _expert(estimator: Any, classes: Any) -> Expert:
    if isinstance(estimator, ReducedClassifier):
        return _expert(estimator.estimator_, classes)
    if isinstance(estimator, DummyClassifier):
        return export.label_expert(dict(zip(classes, estimator.class_prior_, strict=True)))
    if isinstance(estimator, BipolarNetwork):
        hidden, output = zip(estimator.coefs_, estimator.intercepts_, strict=True)
        return export.network_expert(hidden, output, classes, "bipolar")
    if isinstance(estimator, C45Classifier | ForestPAClassifier):
        return export.trees_expert(_trees(estimator), classes)
    if isinstance(estimator, VotingClassifier) and estimator.voting == "soft" and estimator.weights is None:
        forests = [_trees(member) for member in estimator.estimators_]
        weights = [1 / len(forest) for forest in forests for _ in forest]
        return export.trees_expert([tree for forest in forests for tree in forest], classes, weights)
    return export.expert_from_sklearn(estimator, classes)


def _trees(estimator: Any) -> list[export.Tree]:
    if isinstance(estimator, C45Classifier):
        return [flatten(estimator.tree_)]
    if isinstance(estimator, ForestPAClassifier):
        return [flatten(tree) for tree in estimator.trees_]
    return [export.tree_from_sklearn(tree) for tree in getattr(estimator, "estimators_", [estimator])]
