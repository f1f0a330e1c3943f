"""Compare our C4.5 and CFS with Weka's, for result and CPU time.

Both learn from a random 80% of a table and predict the rest. Weka's times leave out starting Java and reading the
file, and ours leave out compilation. Needs java and weka.jar (Debian: apt-get install weka).
"""

import argparse
import re
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.selectors import BatCfsSelector
from ids_daemon.methods.trees import C45Classifier
from ids_daemon.training.tables.reader import read_dataset

J48 = "weka.classifiers.trees.J48"


class Weka:
    def __init__(self, jar: Path, folder: Path, training: Dataset, test: Dataset) -> None:
        self.jar = jar
        self.training, self.test, self.model = folder / "training.arff", folder / "test.arff", folder / "j48.model"
        self.classes = np.unique([*training.labels, *test.labels])
        self.write(training, self.training)
        self.write(test, self.test)
        self.overhead = self.run("weka.classifiers.rules.ZeroR", "-t", self.training, "-no-cv", "-v")[1]

    def write(self, dataset: Dataset, path: Path) -> None:
        sizes = [*(len(feature.categories) for feature in dataset.features), len(self.classes)]
        kinds = ["{" + ",".join(map(str, range(size))) + "}" if size else "numeric" for size in sizes]
        header = "".join(f"@attribute a{place} {kind}\n" for place, kind in enumerate(kinds))
        table = pl.from_numpy(np.column_stack([dataset.rows, np.searchsorted(self.classes, dataset.labels)]))
        table = table.with_columns(pl.nth(np.flatnonzero(sizes).tolist()).cast(int))
        path.write_text(f"@relation rows\n{header}@data\n{table.write_csv(include_header=False)}")

    def run(self, *arguments: str | Path) -> tuple[str, float]:
        """The output and the CPU seconds. The serial collector costs Java the least CPU."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = ["java", "-XX:+UseSerialGC", "-cp", self.jar, *arguments]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def timed_fit(estimator: BaseEstimator, dataset: Dataset) -> float:
    labels = dataset.labels.astype(str)
    estimator.fit(dataset.rows[:500], labels[:500])
    start = time.process_time()
    estimator.fit(dataset.rows, labels)
    return time.process_time() - start


def compare_trees(weka: Weka, training: Dataset, test: Dataset, nominal: list[int]) -> None:
    output, seconds = weka.run(J48, "-t", weka.training, "-no-cv", "-v", "-d", weka.model)
    listing, _ = weka.run(J48, "-l", weka.model, "-T", weka.test, "-p", "0")
    theirs = weka.classes[[int(code) for code in re.findall(r"^ *\d+ +\d+:\d+ +\d+:(\d+)", listing, re.MULTILINE)]]
    (nodes,) = re.findall(r"Size of the tree :\s+(\d+)", output)
    tree = C45Classifier(nominal)
    our_seconds, ours = timed_fit(tree, training), tree.predict(test.rows)
    print(f"J48    {seconds - weka.overhead:6.2f} s  {nodes} nodes, accuracy {np.mean(theirs == test.labels):.3%}")
    print(
        f"C4.5   {our_seconds:6.2f} s  {len([*tree.tree_.walk()])} nodes, accuracy {np.mean(ours == test.labels):.3%}"
    )
    print(f"They differ on {np.sum(ours != theirs):,} of {len(test):,} rows.\n")


def compare_selectors(weka: Weka, training: Dataset, nominal: list[int]) -> None:
    # -L leaves out a step that Weka adds after the search.
    search = ("-s", "weka.attributeSelection.BestFirst", "-L")
    output, seconds = weka.run("weka.attributeSelection.CfsSubsetEval", "-i", weka.training, *search)
    ((merit, chosen),) = re.findall(r"best subset found: +([\d.]+).*Selected attributes: ([\d,]+)", output, re.DOTALL)
    theirs = np.isin(np.arange(len(training.features)) + 1, [int(place) for place in chosen.split(",")])
    selector = BatCfsSelector(nominal, random_state=0)
    our_seconds, names = timed_fit(selector, training), np.array(training.names)
    print(f"Weka   {seconds - weka.overhead:6.2f} s  merit {merit} (by our formula {selector.merit(theirs):.4f})")
    print(f"       {', '.join(names[theirs])}")
    print(f"CFS    {our_seconds:6.2f} s  merit {selector.merit(selector.support_):.4f}")
    print(f"       {', '.join(names[selector.support_])}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="such as KDDTrain+.txt")
    parser.add_argument("--jar", type=Path, default=Path("/usr/share/java/weka.jar"))
    arguments = parser.parse_args()
    if not arguments.jar.is_file():
        parser.error(f"{arguments.jar} is missing; install Weka, or name its jar with --jar")
    dataset = read_dataset([arguments.table])
    drawn = np.random.default_rng(0).random(len(dataset)) < 0.8
    training, test = dataset.take(drawn), dataset.take(~drawn)
    nominal = [place for place, feature in enumerate(dataset.features) if feature.categories]
    with tempfile.TemporaryDirectory() as folder:
        weka = Weka(arguments.jar, Path(folder), training, test)
        compare_trees(weka, training, test, nominal)
        compare_selectors(weka, training, nominal)


if __name__ == "__main__":
    main()
