"""What the benchmarks that replay labelled captures share: their command line, and the lab's recordings."""

import argparse
from collections.abc import Callable, Mapping
from pathlib import Path

from ids_daemon.model.file import load_model
from ids_daemon.training.captures.label_table import read_label_tables

LAB_LABELS = Path(__file__).parent.parent / "models/lab/recordings/labels.tsv"

Checks = Mapping[str, Callable[[], None]]


def run_checks(description: str, checks_for: Callable[..., Checks], *paths: str) -> None:
    """Parse `LABELS PATH... [CHECK...]`, and run those of `checks_for(captures, model, *paths)`, or all of them."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("labels", *paths):
        parser.add_argument(name, type=Path)
    parser.add_argument("checks", nargs="*")
    parser.add_argument("--model", default="default")
    arguments = parser.parse_args()
    captures, model = read_label_tables([arguments.labels]), load_model(arguments.model)
    checks = checks_for(captures, model, *(getattr(arguments, name) for name in paths))
    if unknown := [name for name in arguments.checks if name not in checks]:
        parser.error(f"there is no check {unknown[0]}; choose from: {', '.join(checks)}")
    for name in arguments.checks or checks:
        print(f"\n== {name}", flush=True)
        checks[name]()
