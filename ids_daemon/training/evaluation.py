"""Scoring a model on labelled rows, and the metrics that describe its predictions."""

from typing import Any

import numpy as np

from ids_daemon.errors import UserError
from ids_daemon.methods.dataset import Dataset, normal_first
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import NORMAL
from ids_daemon.model.scorer import Predictions, Scorer
from ids_daemon.text import counted, printable
from ids_daemon.training.tables.layouts import KDD_COSTS

HEADLINES = ("accuracy", "binary_accuracy", "detection_rate", "false_alarm_rate", "macro_f1", "cost")
_ANY_ATTACK = ({NORMAL, "anomaly"}, {NORMAL, "attack"})


def score_dataset(model: Model, dataset: Dataset) -> Predictions:
    if model.manifest.feature_set != dataset.feature_set:
        raise UserError(
            f"the model reads {model.manifest.feature_set} features and the data has {dataset.feature_set} features; "
            "give it data of its own kind"
        )
    if missing := [name for name in model.manifest.columns if name not in dataset.names]:
        raise UserError(
            f"the data lacks these columns of the model, or has them with another meaning: {', '.join(missing)}; "
            "train on both layouts together, or give data in the layout that the model learned from"
        )
    return Scorer(model, dataset.features).score(dataset.rows)


def evaluate_dataset(model: Model, dataset: Dataset, predictions: Predictions | None = None) -> dict[str, Any]:
    """The JSON of `evaluate`. If the data or the model has only one attack class, all attacks count as that."""
    classes = model.manifest.class_names
    truth, predicted = dataset.labels, np.array(classes, object)[(predictions or score_dataset(model, dataset)).label]
    for known, other in ((set(truth.tolist()), set(classes)), (set(classes), set(truth.tolist()))):
        if known in _ANY_ATTACK and not known <= other:
            (attack,) = known - {NORMAL}
            truth, predicted = (np.where(labels == NORMAL, NORMAL, attack) for labels in (truth, predicted))
            break
    result = {"model": model.identity, "data": [file.name for file in dataset.files], "notes": dataset.notes}
    result |= classification_metrics(truth, predicted, dataset.weights, kdd_cost=dataset.feature_set == "kdd")
    if dataset.kinds is not None:
        result["kinds"] = flagged_by_kind(dataset.kinds, predicted)
    return result


def describe(result: dict[str, Any]) -> str:
    """The result of `evaluate_dataset`, for a person."""
    lines = [f"{printable(result['model'])} on {counted(result['rows'], 'row')}", ""]
    for name in HEADLINES:
        if name in result:
            lines.append(f"{name.replace('_', ' '):<18}{result[name]:>8{'.4f' if name in HEADLINES[-2:] else '.2%'}}")
    width = max(len(printable(name)) for name in result["classes"])
    lines += ["", f"{'class':<{width}} {'rows':>10} {'precision':>10} {'recall':>8} {'F1':>7}  otherwise taken for"]
    for (name, figures), row in zip(result["per_class"].items(), result["confusion"], strict=True):
        mistakes = sorted((-count, given) for count, given in zip(row, result["classes"], strict=True) if given != name)
        taken_for = ", ".join(f"{printable(given)} {-count:,.0f}" for count, given in mistakes[:3] if count)
        rates = f"{figures['precision']:>10.2%} {figures['recall']:>8.2%} {figures['f1']:>7.4f}"
        lines.append(f"{printable(name):<{width}} {figures['rows']:>10,.0f} {rates}  {taken_for}".rstrip())
    return "\n".join(lines)


def classification_metrics(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None, kdd_cost: bool = False
) -> dict[str, Any]:
    """Rates are fractions, and 0 where there is nothing to count. `confusion` has a row for each true class."""
    classes = normal_first({*truth.tolist(), *predicted.tolist()})
    codes = {name: code for code, name in enumerate(classes)}
    cells = [codes[true] * len(classes) + codes[given] for true, given in zip(truth, predicted, strict=True)]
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
    if kdd_cost and set(classes) <= set(KDD_COSTS):
        costs = np.array([[KDD_COSTS[true][given] for given in classes] for true in classes])
        metrics["cost"] = _share((costs * confusion).sum(), total)
    return metrics


def flagged_by_kind(kinds: np.ndarray, predicted: np.ndarray) -> dict[str, dict[str, float]]:
    """For each finer label, its rows and the share of them that was flagged as any attack."""
    flagged = predicted != NORMAL
    members = {kind: kinds == kind for kind in sorted(set(kinds.tolist()))}
    return {kind: {"rows": int(rows.sum()), "flagged": float(flagged[rows].mean())} for kind, rows in members.items()}


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
