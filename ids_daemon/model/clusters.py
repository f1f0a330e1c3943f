"""Finding each row's nearest cluster."""

import numpy as np
from msgspec import Struct

from ids_daemon.jit import kernel
from ids_daemon.model.checks import require, require_array, require_range

MAX_CLUSTERS = 1024


class Clusters(Struct, frozen=True, forbid_unknown_fields=True):
    centroids: np.ndarray
    weights: np.ndarray
    """Each input's weight in the squared distance. Zero leaves an input to the experts."""

    def check(self, inputs: int) -> None:
        require_array("centroids", self.centroids, np.float32, None, inputs)
        require(0 < len(self.centroids) <= MAX_CLUSTERS, f"it must have 1 to {MAX_CLUSTERS} clusters")
        require_array("distance weights", self.weights, np.float32, inputs)
        require_range("distance weights", self.weights, 0, np.inf)

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest cluster and the squared distance to it, for points laid out as `Transform` gives them."""
        if len(points) != len(self.weights):
            raise ValueError(f"expected {len(self.weights)} inputs, got {len(points)}")
        count = points.shape[1]
        cluster, squares = np.empty(count, np.int16), np.empty(count, np.float32)
        _nearest(points, self.centroids, self.weights, np.empty(count, np.float32), cluster, squares)
        return cluster, squares


@kernel
def _nearest(
    points: np.ndarray,
    centroids: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    cluster: np.ndarray,
    squares: np.ndarray,
) -> None:
    for candidate in range(len(centroids)):
        for row in range(len(sums)):
            sums[row] = 0
        for index in range(len(weights)):
            line, centre, weight = points[index], centroids[candidate, index], weights[index]
            if weight > 0:
                for row in range(len(sums)):
                    gap = line[row] - centre
                    sums[row] += weight * gap * gap
        for row in range(len(sums)):
            if candidate == 0 or sums[row] < squares[row]:
                cluster[row], squares[row] = candidate, sums[row]
