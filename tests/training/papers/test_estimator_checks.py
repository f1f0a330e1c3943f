from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

from ids_daemon.training.papers.clusterers.ant_colony import AntColonyCentroids
from ids_daemon.training.papers.clusterers.density import DensityCentroids
from ids_daemon.training.papers.clusterers.fuzzy import FuzzyCMeans
from ids_daemon.training.papers.clusterers.seeded_kmeans import SeededKMeans
from ids_daemon.training.papers.clusterers.swarms import SwarmCentroids
from ids_daemon.training.papers.clusterers.weighted_kmeans import WeightedKMeans
from ids_daemon.training.papers.experts.clustered import ClusterExperts
from ids_daemon.training.papers.experts.network import BipolarNetwork
from ids_daemon.training.papers.experts.threshold import AttackThreshold
from ids_daemon.training.papers.ordinal import OrdinalColumns
from ids_daemon.training.papers.reducers.distinct import CopyRemover
from ids_daemon.training.papers.reducers.pearson import PearsonReducer
from ids_daemon.training.papers.reducers.reduced import ReducedClassifier
from ids_daemon.training.papers.reducers.sample import CappedSampler
from ids_daemon.training.papers.selectors.bat_cfs import BatCfsSelector
from ids_daemon.training.papers.selectors.leave_one_out import FeatureRemovalSelector
from ids_daemon.training.papers.selectors.window_dmi import WindowDmiSelector
from ids_daemon.training.papers.trees.c45 import C45Classifier
from ids_daemon.training.papers.trees.forest_pa import ForestPAClassifier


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
