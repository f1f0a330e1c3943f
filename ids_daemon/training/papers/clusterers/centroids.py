"""What the clusterers share: a row belongs to its nearest centroid."""

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils.validation import check_is_fitted, validate_data


class CentroidClusterer(ClusterMixin, BaseEstimator):
    """A clusterer whose `fit` sets `cluster_centers_`."""

    cluster_centers_: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        check_is_fitted(self)
        return self._nearest(validate_data(self, X, reset=False))

    def _nearest(self, X: np.ndarray) -> np.ndarray:
        return pairwise_distances_argmin(X.astype(float, copy=False), self.cluster_centers_)


def random_rows(X: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """At most `count` of the rows, in double precision."""
    return X[random.permutation(len(X))[:count]].astype(float)
