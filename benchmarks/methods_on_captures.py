"""Score the papers' methods on labelled captures from sources that they never saw, and time their replay.

The sources are dealt into folds. For each fold, a method trains on the other folds and replays this one.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from threadpoolctl import threadpool_limits

from ids_daemon.engine import Engine
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import NORMAL
from ids_daemon.sources.file import CaptureFile
from ids_daemon.training.benchmark.plan import CLAIMS
from ids_daemon.training.captures.evaluation import replay_all, summarise
from ids_daemon.training.captures.label_table import read_label_tables
from ids_daemon.training.captures.rows import labelled_rows
from ids_daemon.training.fitting import train_model


def packets_per_second(model: Model, capture: Path) -> float:
    engine, start = Engine(model), time.process_time()
    list(engine.run(CaptureFile(str(capture))))
    return engine.meter.counters()["packets"] / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a label table of captures")
    parser.add_argument("--timed", type=Path, required=True, metavar="CAPTURE", help="the capture to time replay on")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--method", action="append", choices=list(CLAIMS), help="default: all five")
    arguments = parser.parse_args()
    if not arguments.timed.is_file():
        parser.error(f"there is no capture {arguments.timed}")

    captures = read_label_tables([arguments.labels])
    dataset = labelled_rows([arguments.labels], "sensor", seed=0)
    classes = [capture.attacks[0].label if capture.attacks else NORMAL for capture in captures]
    sources = np.array([capture.source for capture in captures])
    with warnings.catch_warnings(action="ignore"):  # A class may have fewer captures than there are folds.
        folds = [held for _, held in StratifiedGroupKFold(arguments.folds).split(sources, classes, sources)]
    for method in arguments.method or CLAIMS:
        outcomes = []
        for held in folds:
            training = dataset.take(~np.isin(np.asarray(dataset.groups), sources[held]))
            outcomes += replay_all(train_model(training, method), [captures[place] for place in held])
        scores, model = summarise(outcomes), train_model(dataset, method)
        speed = max(packets_per_second(model, arguments.timed) for _ in range(3))
        print(
            f"{method:<16} found {scores['found']} of {scores['attacks']} attacks, named {scores['named_rightly']}; "
            f"{scores['false_incidents']} false incidents in {scores['benign_flows']:,} benign flows; "
            f"{speed:,.0f} packets per CPU second",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
