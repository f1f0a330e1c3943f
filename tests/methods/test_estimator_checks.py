from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from ids_daemon.methods.clusterers import (
    AntColonyCentroids,
    DensityCentroids,
    FuzzyCMeans,
    SeededKMeans,
    SwarmCentroids,
    WeightedKMeans,
)
from ids_daemon.methods.encoding import OrdinalColumns
from ids_daemon.methods.experts import AttackThreshold, BipolarNetwork, ClusterExperts
from ids_daemon.methods.reducers import CappedSampler, CopyRemover, PearsonReducer, ReducedClassifier
from ids_daemon.methods.selectors import BatCfsSelector, FeatureRemovalSelector, WindowDmiSelector
from ids_daemon.methods.trees import C45Classifier, ForestPAClassifier


@parametrize_with_checks(
    [
        AntColonyCentroids(n_clusters=2, iterations=10),
        AttackThreshold(GaussianNB()),
        BatCfsSelector(iterations=5),
        BipolarNetwork(epochs=5, min_epoch_rows=200),
        C45Classifier(),
        CappedSampler(max_rows=10),
        ClusterExperts(WeightedKMeans(n_clusters=1, restarts=1, random_state=0), C45Classifier()),
        CopyRemover(),
        DensityCentroids(core_share=0.6, min_samples=5),
        FeatureRemovalSelector(GaussianNB(), n_features=2),
        ForestPAClassifier(n_estimators=3),
        FuzzyCMeans(n_clusters=2, fuzziness=(1.5, 2.0)),
        OrdinalColumns(),
        PearsonReducer(FuzzyCMeans(n_clusters=1, random_state=0)),
        ReducedClassifier(CopyRemover(), GaussianNB()),
        SeededKMeans(n_clusters=2),
        SwarmCentroids(n_clusters=2, iterations=5, population=10),
        WeightedKMeans(n_clusters=2, restarts=1),
        WindowDmiSelector(),
    ]
)
def test_scikit_learn_accepts(estimator, check):
    check(estimator)
