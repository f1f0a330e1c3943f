"""Rebuild the shipped `nsl-kdd` and `cicids2017` models, with their scores in their cards.

    python models/build_benchmark_models.py DATA

DATA holds tables/nsl-kdd, tables/cicids2017, tables/cicids2017-improved, tables/cicids2018-improved and
captures/labels.tsv.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from ids_daemon.model.file import Model, save_model
from ids_daemon.model.manifest import Card, class_spec
from ids_daemon.training.captures.evaluation import evaluate_captures
from ids_daemon.training.evaluation import HEADLINES, evaluate_dataset
from ids_daemon.training.fitting import train_model
from ids_daemon.training.tables.reader import read_dataset

SMALL = {"trees": 24}
BINARY_FIGURES = ("binary_accuracy", "detection_rate", "false_alarm_rate")
CAPTURE_FIGURES = ("attacks", "found", "benign_flows", "false_incidents")
# The datasets keep their own class names, but their incidents are grouped as these classes' are.
GROUPED_AS = {
    "scan": ("probe", "portscan", "infiltration - portscan"),
    "flood": ("dos", "ddos", "dos hulk", "dos goldeneye"),
    "slow-dos": ("dos slowloris", "dos slowhttptest"),
    "brute-force": ("ftp-patator", "ssh-patator", "web attack - brute force"),
}
NSL_KDD = Card(
    summary="A benchmark model: KDDTrain+, on the columns that headers give. Not for guarding a network.",
    credit="NSL-KDD by Tavallaee, Bagheri, Lu and Ghorbani (University of New Brunswick, CISDA 2009), from KDD Cup "
    "1999 and the DARPA 1998 data of MIT Lincoln Laboratory.",
    cannot_see="Anything in a payload, which is where most r2l and u2r attacks show. Its idea of normal is a "
    "simulated network of 1998, where every HTTPS connection is an attack.",
)
CICIDS2017 = Card(
    summary="A benchmark model: a sample of the corrected CIC-IDS2017. Not for guarding a network.",
    credit="CIC-IDS2017 by Sharafaldin, Lashkari and Ghorbani (Canadian Institute for Cybersecurity, ICISSP 2018), "
    "corrected by Liu, Engelen, Lynar, Essam and Joosen (IEEE CNS 2022).",
    cannot_see="Payloads, ports, or anything across flows: it judges each flow alone once it ends, up to 120 s late. "
    "It knows one laboratory network and the tools that attacked it.",
)


def nsl_kdd(tables: Path) -> Model:
    training = read_dataset([tables / "nsl-kdd/KDDTrain+.txt.gz"], all_features=False)
    model = train_model(training, settings=SMALL, name="nsl-kdd").with_manifest(card=NSL_KDD)
    test = read_dataset([tables / "nsl-kdd/KDDTest+.txt.gz"])
    return with_scores(model, "KDDTest+", evaluate_dataset(model, test), HEADLINES)


def cicids2017(tables: Path) -> Model:
    tests = {
        "a sample of the original CIC-IDS2017 (the same traffic)": "cicids2017/cicids2017_sample.csv.gz",
        "a sample of the corrected CSE-CIC-IDS2018": "cicids2018-improved",
    }
    datasets = {subject: read_dataset([tables / name], all_features=False) for subject, name in tests.items()}
    # Columns that mean the same in every generation, so that any CIC table can be evaluated. The port is a shortcut.
    columns = set.intersection(*(set(dataset.names) for dataset in datasets.values())) - {"Dst Port"}
    training = read_dataset([tables / "cicids2017-improved"]).with_columns(columns)
    model = train_model(training, settings=SMALL, name="cicids2017").with_manifest(card=CICIDS2017)
    for subject, dataset in datasets.items():
        model = with_scores(model, subject, evaluate_dataset(model, dataset), BINARY_FIGURES)
    return model


def with_scores(model: Model, subject: str, result: dict[str, Any], names: Iterable[str]) -> Model:
    figures = {name: round(result[name], 4) for name in names}
    click.echo(f"{model.manifest.name} on {subject}: {figures}")
    return model.with_manifest(scores=model.manifest.scores | {subject: figures})


def with_grouping(model: Model) -> Model:
    specs = {name: replace(class_spec(known), name=name) for known, names in GROUPED_AS.items() for name in names}
    return model.with_manifest(classes=[specs.get(spec.name, spec) for spec in model.manifest.classes])


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    for build in (nsl_kdd, cicids2017):
        model = with_grouping(build(data / "tables"))
        on_captures = evaluate_captures(model, [data / "captures/labels.tsv"])
        model = with_scores(model, "public captures", on_captures, CAPTURE_FIGURES)
        save_model(model, Path(__file__).with_name(f"{model.manifest.name}.model"))


if __name__ == "__main__":
    main()
