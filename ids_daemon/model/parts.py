"""The parts that a model scores with: inputs, clusters, one expert for each cluster, and thresholds."""

from typing import Annotated

from msgspec import Meta, Struct

from ids_daemon.model.checks import require
from ids_daemon.model.classes import NORMAL
from ids_daemon.model.clusters import Clusters
from ids_daemon.model.experts import Expert
from ids_daemon.model.manifest import MAX_CLASSES, MAX_INPUTS, Manifest
from ids_daemon.model.novelty import Novelty
from ids_daemon.model.site import Site
from ids_daemon.model.transform import Input, columns_of
from ids_daemon.model.trees import Trees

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
