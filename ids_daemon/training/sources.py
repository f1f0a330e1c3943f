"""The two kinds of DATA that commands take: benchmark tables, and label tables of captures."""

import stat
from pathlib import Path

from ids_daemon.errors import UserError
from ids_daemon.features.meter import feature_set_named
from ids_daemon.methods.dataset import Dataset
from ids_daemon.training.tables.layouts import is_feature_table
from ids_daemon.training.tables.reader import read_dataset


def are_label_tables(paths: list[Path]) -> bool:
    kinds = {_is_label_table(path): path for path in paths}
    if len(kinds) > 1:
        raise UserError(f"{kinds[True]} labels captures and {kinds[False]} does not; give one kind of data")
    return True in kinds


def training_rows(
    paths: list[Path], feature_set: str | None, all_features: bool, seed: int, scenario_runs: int = 0
) -> Dataset:
    if feature_set:
        feature_set_named(feature_set)
    if are_label_tables(paths):
        from ids_daemon.training.captures.rows import labelled_rows

        return labelled_rows(paths, feature_set or "sensor", seed, scenario_runs)
    dataset = read_dataset(paths, all_features)
    if feature_set not in (None, dataset.feature_set):
        raise UserError(f"the tables hold {dataset.feature_set} features; --features is only for captures")
    return dataset


def _is_label_table(path: Path) -> bool:
    if not stat.S_ISREG(path.stat().st_mode) or is_feature_table(path):
        return False
    from ids_daemon.training.captures.label_table import is_label_table

    return is_label_table(path)
