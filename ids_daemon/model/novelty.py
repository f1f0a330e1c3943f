"""The optional part that distrusts a verdict of normal on a row unlike any normal row in training."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from ids_daemon.model.checks import require_array, require_range
from ids_daemon.model.clusters import Clusters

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
