"""Scoring a model on labelled rows."""

from typing import Any

import numpy as np

from ids_daemon.errors import UserError
from ids_daemon.model.classes import NORMAL
from ids_daemon.model.file import Model
from ids_daemon.model.scorer import Scorer, Verdicts
from ids_daemon.text import counted, printable
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.metrics import classification_metrics, flagged_by_kind

HEADLINES = ("accuracy", "binary_accuracy", "detection_rate", "false_alarm_rate", "macro_f1", "cost")
_ANY_ATTACK = ({NORMAL, "anomaly"}, {NORMAL, "attack"})


def score_dataset(model: Model, dataset: Dataset) -> Verdicts:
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


def evaluate_dataset(model: Model, dataset: Dataset, verdicts: Verdicts | None = None) -> dict[str, Any]:
    """The JSON of `evaluate`. If the data or the model knows only normal and attack, so does the comparison."""
    classes = model.manifest.class_names
    truth, predicted = dataset.labels, np.array(classes, object)[(verdicts or score_dataset(model, dataset)).label]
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
        mistakes = sorted((-count, said) for count, said in zip(row, result["classes"], strict=True) if said != name)
        taken_for = ", ".join(f"{printable(said)} {-count:,.0f}" for count, said in mistakes[:3] if count)
        rates = f"{figures['precision']:>10.2%} {figures['recall']:>8.2%} {figures['f1']:>7.4f}"
        lines.append(f"{printable(name):<{width}} {figures['rows']:>10,.0f} {rates}  {taken_for}".rstrip())
    return "\n".join(lines)
