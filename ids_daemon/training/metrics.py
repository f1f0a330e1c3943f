"""The figures that describe a set of predictions."""

from typing import Any

import numpy as np

from ids_daemon.model.classes import NORMAL
from ids_daemon.training.dataset import normal_first
from ids_daemon.training.tables.kdd import COSTS


def classification_metrics(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None, kdd_cost: bool = False
) -> dict[str, Any]:
    """Rates are fractions, and 0 where there is nothing to count. `confusion` has a row for each true class."""
    classes = normal_first({*truth.tolist(), *predicted.tolist()})
    codes = {name: code for code, name in enumerate(classes)}
    cells = [codes[true] * len(classes) + codes[said] for true, said in zip(truth, predicted, strict=True)]
    confusion = np.bincount(cells, weights, len(classes) ** 2).reshape(len(classes), -1)
    total, right, rows, calls = confusion.sum(), confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    detected = confusion[1:, 1:].sum()
    per_class = {
        name: {
            "precision": _share(right[code], calls[code]),
            "recall": _share(right[code], rows[code]),
            "f1": _share(2 * right[code], rows[code] + calls[code]),
            "rows": rows[code].item(),
        }
        for name, code in codes.items()
    }
    metrics = {
        "rows": len(truth),
        "accuracy": _share(right.sum(), total),
        "binary_accuracy": _share(right[0] + detected, total),
        "false_alarm_rate": _share(rows[0] - right[0], rows[0]),
        "detection_rate": _share(detected, total - rows[0]),
        "macro_f1": float(np.mean([figures["f1"] for figures in per_class.values() if figures["rows"]])),
        "classes": classes,
        "confusion": confusion.tolist(),
        "per_class": per_class,
    }
    if kdd_cost and set(classes) <= set(COSTS):
        costs = np.array([[COSTS[true][said] for said in classes] for true in classes])
        metrics["cost"] = _share((costs * confusion).sum(), total)
    return metrics


def flagged_by_kind(kinds: np.ndarray, predicted: np.ndarray) -> dict[str, dict[str, float]]:
    """For each finer label, its rows and the share of them that was flagged as any attack."""
    flagged = predicted != NORMAL
    members = {kind: kinds == kind for kind in sorted(set(kinds.tolist()))}
    return {kind: {"rows": int(rows.sum()), "flagged": float(flagged[rows].mean())} for kind, rows in members.items()}


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
