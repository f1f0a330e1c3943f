"""The public Python interface. Everything else in the package is private, and may change in any release."""

from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from pathlib import Path

import numpy as np
import polars as pl

from ids_daemon.cli.captures import Captures
from ids_daemon.detect.incident import Incident
from ids_daemon.engine import Engine
from ids_daemon.errors import UserError
from ids_daemon.features.meter import Meter
from ids_daemon.features.sets import feature_set_named
from ids_daemon.flows.settings import FlowSettings
from ids_daemon.model.file import Model, load_model, save_model
from ids_daemon.model.scorer import Scorer, Verdicts
from ids_daemon.output.export import flow_frames
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.encoding import ColumnEncoder
from ids_daemon.training.methods import train_model
from ids_daemon.training.nearest_cluster import NearestClusterClassifier
from ids_daemon.training.papers.clusterers.ant_colony import AntColonyCentroids
from ids_daemon.training.papers.clusterers.density import DensityCentroids
from ids_daemon.training.papers.clusterers.fuzzy import FuzzyCMeans
from ids_daemon.training.papers.clusterers.seeded_kmeans import SeededKMeans
from ids_daemon.training.papers.clusterers.swarms import SwarmCentroids
from ids_daemon.training.papers.clusterers.weighted_kmeans import WeightedKMeans
from ids_daemon.training.papers.experts.clustered import ClusterExperts
from ids_daemon.training.papers.experts.network import BipolarNetwork
from ids_daemon.training.papers.experts.threshold import AttackThreshold
from ids_daemon.training.papers.exporting import export_model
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
from ids_daemon.training.sources import training_rows

__all__ = [
    "AntColonyCentroids",
    "AttackThreshold",
    "BatCfsSelector",
    "BipolarNetwork",
    "C45Classifier",
    "CappedSampler",
    "ClusterExperts",
    "ColumnEncoder",
    "CopyRemover",
    "Dataset",
    "DensityCentroids",
    "FeatureRemovalSelector",
    "ForestPAClassifier",
    "FuzzyCMeans",
    "Incident",
    "Model",
    "NearestClusterClassifier",
    "OrdinalColumns",
    "PearsonReducer",
    "ReducedClassifier",
    "Scorer",
    "SeededKMeans",
    "SwarmCentroids",
    "UserError",
    "Verdicts",
    "WeightedKMeans",
    "WindowDmiSelector",
    "dataset_of",
    "export_model",
    "find_incidents",
    "load_model",
    "read_dataset",
    "read_flows",
    "save_model",
    "train_model",
]

FileName = str | PathLike[str]


def read_flows(capture: FileName, features: str = "sensor") -> pl.DataFrame:
    """What `ids-daemon flows` writes: a row for each flow of a capture, or of a folder or glob of its parts."""
    captures = Captures([fspath(capture)])
    meter = Meter(features, FlowSettings(), finished_only=True)
    frame = pl.concat(flow_frames(features, meter.measure_all(captures.read(captures.names[0]))))
    captures.fail_if_damaged()
    return frame


def dataset_of(flows: pl.DataFrame, labels: Iterable[str], features: str = "sensor") -> Dataset:
    """Rows from `read_flows` with your own label for each. Benign ones are labelled `normal`."""
    columns, names = feature_set_named(features).columns, np.array(list(labels), object)
    if missing := [name for name in columns.names if name not in flows.columns]:
        raise UserError(f"the frame lacks the {features} column {missing[0]}; name the set that it was read with")
    if len(names) != len(flows):
        raise UserError(f"there are {len(names):,} labels for {len(flows):,} flows; give one for each")
    rows = flows.select(
        pl.col(feature.name).cast(pl.Enum(feature.categories)).to_physical() if feature.categories else feature.name
        for feature in columns.features
    )
    return Dataset(features, columns.features, np.ascontiguousarray(rows.to_numpy(), np.float64), names)


def read_dataset(
    data: FileName | Sequence[FileName], all_features: bool = False, features: str | None = None
) -> Dataset:
    """What `ids-daemon train --scenarios 0` learns from: benchmark tables, or a label table of captures."""
    names = [data] if isinstance(data, str | PathLike) else data
    return training_rows([Path(name) for name in names], features, all_features, seed=0)


def find_incidents(capture: FileName, model: Model | FileName = "default") -> list[Incident]:
    """What `ids-daemon replay` prints: the last report of each incident."""
    captures = Captures([fspath(capture)])
    engine = Engine(model if isinstance(model, Model) else load_model(model if isinstance(model, str) else Path(model)))
    incidents = [report for report in engine.run(captures.read(captures.names[0])) if report.status == "closed"]
    captures.fail_if_damaged()
    return incidents
