"""The parts that a model scores with: inputs, clusters, one expert for each cluster, thresholds and novelty."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ids_daemon.model.checks import require, require_array, require_range
from ids_daemon.model.clusters import Clusters
from ids_daemon.model.experts import Expert
from ids_daemon.model.manifest import MAX_CLASSES, MAX_INPUTS, NORMAL, Manifest
from ids_daemon.model.site import Site
from ids_daemon.model.transform import Input, columns_of
from ids_daemon.model.trees import Trees

_CASTING_VOTE = 0.001


class Novelty(Struct, frozen=True, forbid_unknown_fields=True):
    normal: Clusters
    radius: Annotated[float, Meta(ge=1e-6, le=1e15)]
    """At this distance from the nearest normal cluster, half of `weight` applies."""
    weight: Annotated[float, Meta(gt=0, le=1)]
    """The share of the probability of normal that the strangest row loses."""
    attacks: Clusters
    attack_labels: np.ndarray
    """For each attack cluster, the index of its class."""

    def check(self, inputs: int, classes: int) -> None:
        self.normal.check(inputs)
        self.attacks.check(inputs)
        require_array("attack clusters' classes", self.attack_labels, np.int16, len(self.attacks.centroids))
        require_range("attack clusters' classes", self.attack_labels, 1, classes - 1)

    def adjust(self, points: np.ndarray, probabilities: np.ndarray, normal_label: int = 0) -> None:
        """What normal loses goes to the attacks that the expert suspects, or else to the nearest attack cluster."""
        squares = np.maximum(self.normal.nearest(points)[1], 1e-30).astype(np.float64)
        moved = probabilities[:, normal_label] * self.weight / (1 + self.radius**2 / squares)
        votes = probabilities.copy()
        votes[:, normal_label] = 0
        votes[np.arange(len(votes)), self.attack_labels[self.attacks.nearest(points)[0]]] += _CASTING_VOTE
        probabilities += votes * (moved / votes.sum(axis=1))[:, None]
        probabilities[:, normal_label] -= moved


MAX_LEAF_VALUES = 1 << 25


class Parts(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A new part is a new field with a default: files without it stay valid and unchanged."""

    inputs: list[Input]
    clusters: Clusters
    experts: list[Expert]
    thresholds: list[Annotated[float, Meta(ge=0, le=2)]]
    """For each class, the attack score that flags a row whose most likely attack it is. Above 1, none does."""
    most_likely: bool = False
    """Whether the attack class must also be more likely than normal, as in a classifier without a threshold."""
    novelty: Novelty | None = None
    site: Site | None = None

    def check(self, manifest: Manifest) -> None:
        """Raise InvalidModel unless every shape and index is safe for the kernels."""
        classes = manifest.class_names
        require(2 <= len(classes) <= MAX_CLASSES, f"it must have 2 to {MAX_CLASSES} classes")
        require(classes[0] == NORMAL and _distinct(classes), f"its classes must be distinct and start with {NORMAL}")
        require(len(self.thresholds) == len(classes), "it must have one threshold for each class")
        require(0 < len(self.inputs) <= MAX_INPUTS, f"it must have 1 to {MAX_INPUTS} inputs")
        require(columns_of(self.inputs) == manifest.columns, "its inputs do not match its columns")
        self.clusters.check(len(self.inputs))
        require(len(self.experts) == len(self.clusters.centroids), "it must have one expert for each cluster")
        for expert in self.experts:
            known = expert.classes and _distinct(expert.classes) and set(expert.classes) <= set(classes)
            require(known, "an expert's classes are not those of the model")
            expert.check(len(self.inputs))
        if self.novelty:
            self.novelty.check(len(self.inputs), len(classes))
        if self.site:
            self.site.check()
        leaves = sum(len(expert.leaves) for expert in self.experts if isinstance(expert, Trees))
        require(leaves * len(classes) <= MAX_LEAF_VALUES, f"its leaves times its classes exceed {MAX_LEAF_VALUES:,}")


def _distinct(names: list[str]) -> bool:
    return len(set(names)) == len(names)
