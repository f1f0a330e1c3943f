"""scikit-fuzzy's c-means as a scikit-learn clusterer."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from skfuzzy.cluster import cmeans, cmeans_predict
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import davies_bouldin_score, pairwise_distances_argmin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from ids_daemon.training.papers.base import FLOATS, Seed
from ids_daemon.training.papers.clusterers.centroids import CentroidClusterer, random_rows


class FuzzyCMeans(CentroidClusterer):
    """Fuzzy c-means on a sample of `max_rows`, with the one of `fuzziness` that gives the lowest Davies-Bouldin index.

    It starts from the centres of the clusterer `start`, or else from k-means++ seeds, which makes it FCM++.
    `curve_` is the objective per row after each iteration.
    """

    def __init__(
        self,
        n_clusters: int = 5,
        fuzziness: Sequence[float] = (2.0,),
        start: BaseEstimator | None = None,
        max_iter: int = 100,
        max_rows: int = 20_000,
        random_state: Seed = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.fuzziness = fuzziness
        self.start = start
        self.max_iter = max_iter
        self.max_rows = max_rows
        self.random_state = random_state

    def fit(self, X: np.ndarray, y: np.ndarray | None = None) -> Self:
        X = validate_data(self, X, dtype=FLOATS)
        random = check_random_state(self.random_state)
        sample = random_rows(X, self.max_rows, random)
        if self.start is None:
            centres, _ = kmeans_plusplus(sample, self.n_clusters, random_state=random)
        else:
            self.start_ = clone(self.start).set_params(n_clusters=self.n_clusters).fit(sample)
            centres = self.start_.cluster_centers_
        runs = [self._run(sample, centres, exponent) for exponent in self.fuzziness]
        self.davies_bouldin_ = np.array([_davies_bouldin(sample, centres) for centres, _ in runs])
        best = int(self.davies_bouldin_.argmin())
        self.fuzziness_, (self.cluster_centers_, self.curve_) = self.fuzziness[best], runs[best]
        self.n_iter_ = len(self.curve_)
        self.labels_ = self._nearest(X)
        return self

    def _run(self, X: np.ndarray, centres: np.ndarray, exponent: float) -> tuple[np.ndarray, np.ndarray]:
        # Given a first guess, scikit-fuzzy leaves numpy's global generator alone.
        even = np.ones((self.n_clusters, len(X)))
        membership = cmeans_predict(X.T, centres, exponent, error=0, maxiter=1, init=even)[0]
        tolerance = 1e-4 * np.sqrt(membership.size)
        centres, _, _, _, objective, *_ = cmeans(
            X.T, self.n_clusters, exponent, tolerance, self.max_iter, init=membership
        )
        return centres, objective / len(X)


def _davies_bouldin(X: np.ndarray, centres: np.ndarray) -> float:
    clusters = pairwise_distances_argmin(X, centres)
    return davies_bouldin_score(X, clusters) if 1 < len(np.unique(clusters)) < len(X) else np.inf
