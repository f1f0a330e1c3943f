"""What each paper claims, and what it compares its method with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Variant:
    """A method with some settings changed, or with only some columns. The method itself has no name."""

    name: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)
    columns: Sequence[str] = ()
    needs_mealpy: bool = False


CLAIMS = {
    "mcrfs-svm": "97.67% with 0.70% false alarms. Its own confusion matrices give 93.7% on KDD'99, "
    "94.3% on NSL-KDD and 93.7% on Kyoto.",
    "biocfs-ec": "99.4% on 10 features of NSL-KDD, and training 2.4 times as fast as on all of them.",
    "feature-removal": "On KDD'99, 12 features gain 0 to 0.28 points with the SVM, which is near 99%, "
    "and 0.15 to 5.25 with naive Bayes.",
    "wkmc-ann": "88-92% on KDD'99 with 10 to 30 clusters, against 78-84% with plain k-means.",
    "acor-fcm": "Ahead of k-means, FCM++, DBSCAN, PSO-k-means and ICA-k-means, on NSL-KDD and on DDoS flows.",
}

_ALL_FEATURES = Variant("all features", {"select": False})
_BIOCFS_FEATURES = (
    *("service", "flag", "src_bytes", "dst_bytes", "root_shell", "is_host_login"),
    *("serror_rate", "same_srv_rate", "diff_srv_rate", "dst_host_srv_diff_host_rate"),
)

RIVALS = {
    "mcrfs-svm": [
        _ALL_FEATURES,
        Variant("no records removed", {"reduce_rows": False}),
        Variant("half the records removed", {"duplicate_share": 0.5}),
    ],
    "biocfs-ec": [
        _ALL_FEATURES,
        Variant("the paper's 10 features", {"select": False}, _BIOCFS_FEATURES),
        *(Variant(f"{member} alone", {"members": [member]}) for member in ("c45", "random-forest", "forest-pa")),
    ],
    "feature-removal": [
        _ALL_FEATURES,
        Variant("naive Bayes", {"classifier": "naive-bayes"}),
        Variant("naive Bayes, all features", {"classifier": "naive-bayes", "select": False}),
    ],
    "wkmc-ann": [
        Variant(f"{clusters} clusters, {name}", {"clusters": clusters, "balance": balance})
        for clusters in (10, 15, 20, 25, 30)
        for name, balance in (("weighted", 1), ("plain", 0))
    ],
    "acor-fcm": [
        Variant("original rank weights", {"rank_weights": "pdf"}),
        *(Variant(name, {"clusterer": name}) for name in ("k-means", "fcm++", "dbscan")),
        *(Variant(name, {"clusterer": name}, needs_mealpy=True) for name in ("pso-k-means", "ica-k-means")),
    ],
}
