"""Every method, and a plain random forest, at one false-alarm budget: python -m benchmarks.equal_budget TRAIN TEST

Each is fitted on three quarters of TRAIN. The normal rows of the rest set its threshold, and TEST is only scored.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from ids_daemon import api
from ids_daemon.methods.nearest_cluster import budget_threshold
from ids_daemon.model.manifest import NORMAL
from ids_daemon.training.evaluation import score_dataset
from ids_daemon.training.fitting import METHODS

FOREST = "random forest"


def fitted(method: str, data: api.Dataset, seed: int) -> api.Model:
    if method != FOREST:
        return api.train_model(data, method, seed=seed)
    pipeline = make_pipeline(api.ColumnEncoder(data.features), RandomForestClassifier(random_state=seed))
    return api.export_model(pipeline.fit(data.rows, data.labels), data)


def rates(method: str, train: api.Dataset, test: api.Dataset, budget: float, seed: int) -> list[float]:
    """The false alarms on the held-out rows and on the test rows, the attacks flagged, and the binary accuracy."""
    learned, held_out = map(train.take, train_test_split(np.arange(len(train)), random_state=seed))
    model = fitted(method, learned, seed)
    normal = score_dataset(model, held_out.take(held_out.labels == NORMAL)).attack_score
    threshold = budget_threshold(normal, np.ones(len(normal)), budget)
    flagged, attack = score_dataset(model, test).attack_score >= threshold, test.labels != NORMAL
    return [
        float(np.mean(part)) for part in (normal >= threshold, flagged[~attack], flagged[attack], flagged == attack)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--budget", type=float, default=0.02, help="the share of normal rows that may be flagged")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    train, test = (api.read_dataset(path, all_features=True) for path in (arguments.train, arguments.test))
    print("| method | false alarms, held out | false alarms, test | attacks flagged | binary accuracy |")
    print("|---|---|---|---|---|")
    for method in (*METHODS, FOREST):
        runs = [rates(method, train, test, arguments.budget, seed) for seed in range(arguments.seeds)]
        cells = (
            f"{statistics.mean(rate):.1%} ± {100 * statistics.pstdev(rate):.1f}" for rate in zip(*runs, strict=True)
        )
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
