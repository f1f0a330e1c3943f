"""Everything that a report says about one model on one table."""

import time
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import auc, roc_curve
from threadpoolctl import threadpool_limits

from ids_daemon.methods.dataset import Dataset
from ids_daemon.methods.reducers import capped_sample
from ids_daemon.model.classes import NORMAL
from ids_daemon.model.file import Model
from ids_daemon.model.transform import Transform
from ids_daemon.training.evaluation import evaluate_dataset, score_dataset

_MAP_ROWS = 600
_ROC_POINTS = 200


def measure(model: Model, dataset: Dataset, drawings: bool = True) -> dict[str, Any]:
    """The result of `evaluate`, with speed and errors of the attack score. `drawings` adds the ROC and the map."""
    with threadpool_limits(1):
        score_dataset(model, dataset.take(np.arange(1)))  # Loads the kernels.
        start = time.process_time()
        verdicts = score_dataset(model, dataset)
        seconds = time.process_time() - start
    attack = dataset.labels != NORMAL
    result = evaluate_dataset(model, dataset, verdicts) | score_errors(attack, verdicts.attack_score)
    result["rows_per_second"] = len(dataset) / max(seconds, 1e-9)
    result["features"], result["clusters"] = model.manifest.columns, len(model.parts.experts)
    if attack.any() and not attack.all():
        false_alarms, detections, _ = roc_curve(attack, verdicts.attack_score)
        result["roc_area"] = float(auc(false_alarms, detections))
        if drawings:
            result["roc"] = _thinned(false_alarms, detections)
    if drawings and (drawn := cluster_map(model, dataset)):
        result["map"] = drawn
    return result


def score_errors(attack: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """How far the attack score is from 1 on attacks and 0 on the rest. A percentage error exists only for attacks."""
    errors = np.abs(scores.astype(float) - attack)
    mse = float(np.mean(errors**2))
    figures = {"mse": mse, "rmse": mse**0.5, "mad": float(errors.mean())}
    return figures | ({"mape": float(errors[attack].mean())} if attack.any() else {})


def cluster_map(model: Model, dataset: Dataset) -> dict[str, Any] | None:
    """Some rows of each class, and any centroids, on the first two principal components of the model's inputs."""
    sample = dataset.take(capped_sample(dataset.labels.astype(str), _MAP_ROWS, np.random.RandomState(0)))
    points = Transform(model.parts.inputs, dataset.features)(sample.rows).T.astype(float)
    centroids = model.parts.clusters.centroids
    if min(points.shape) < 2 or not np.ptp(points, axis=0).any():
        return None
    if len(centroids) == 1:  # Trees take raw values, and the largest would fill the map.
        points = np.arcsinh(points)
    plane = PCA(2, svd_solver="full").fit(points)
    return {
        "labels": sample.labels.tolist(),
        "points": plane.transform(points).round(3).tolist(),
        "centroids": plane.transform(centroids).round(3).tolist() if len(centroids) > 1 else [],
    }


def _thinned(false_alarms: np.ndarray, detections: np.ndarray) -> list[list[float]]:
    """Points evenly spaced along the curve."""
    travelled = false_alarms + detections
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], _ROC_POINTS)))
    return np.column_stack([false_alarms, detections])[kept].round(5).tolist()
