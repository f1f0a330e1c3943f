import numpy as np
from sklearn.cluster import KMeans
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from ids_daemon.methods.experts import AttackThreshold, BipolarNetwork, ClusterExperts

X = np.random.default_rng(0).uniform(-1, 1, (400, 2))
XOR = (X[:, 0] > 0) ^ (X[:, 1] > 0)


def test_the_hidden_layer_learns_xor_and_momentum_speeds_it():
    fast, slow = (BipolarNetwork(momentum=momentum, random_state=0).fit(X, XOR) for momentum in (0.9, 0))
    assert fast.score(X, XOR) > 0.95
    assert fast.curve_[-1] < slow.curve_[-1] / 2


def test_each_cluster_learns_its_own_rule():
    apart = X + 10 * (X[:, :1] > 0) * [1, 0]
    assert ClusterExperts(KMeans(2, random_state=0), LogisticRegression(C=100)).fit(apart, XOR).score(apart, XOR) > 0.97
    assert LogisticRegression(C=100).fit(apart, XOR).score(apart, XOR) < 0.7


def test_the_attacks_together_must_reach_the_threshold():
    labels = np.repeat(["normal", "dos", "probe"], [240, 60, 100])
    verdicts = [AttackThreshold(DummyClassifier(), level).fit(X, labels).predict(X[:1])[0] for level in (0.39, 0.41)]
    assert verdicts == ["probe", "normal"]
