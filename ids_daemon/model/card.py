"""What a model is, for a person or a script."""

import textwrap
from collections.abc import Iterable
from typing import Any

import msgspec

from ids_daemon.features.meter import FEATURE_SETS
from ids_daemon.model.file import Model
from ids_daemon.text import counted, printable

_WIDTH = 100
_MOST_FILES_SHOWN = 5
_SITE_FACTS = ("flows", "days", "budget", "threshold", "follows")


def facts(model: Model) -> dict[str, Any]:
    """The manifest, and what follows from the rest of the file."""
    manifest, site = model.manifest, model.parts.site
    feature_set = FEATURE_SETS.get(manifest.feature_set)
    computed = feature_set.columns.names if feature_set else []
    return {
        "identity": model.identity,
        **msgspec.to_builtins(manifest),
        "clusters": len(model.parts.experts),
        "experts": sorted({str(expert.__struct_config__.tag) for expert in model.parts.experts}),
        "novelty": model.parts.novelty is not None,
        "site": site and {**{name: getattr(site, name) for name in _SITE_FACTS}, "verdicts": len(site.verdicts)},
        "thresholds": dict(zip(manifest.class_names[1:], model.parts.thresholds[1:], strict=True)),
        "columns_not_in_sensor": [name for name in manifest.columns if name not in computed],
    }


def card_text(model: Model) -> str:
    manifest, known = model.manifest, facts(model)
    data, missing = manifest.training_data, known["columns_not_in_sensor"]
    files = [file.name for file in data.files]
    if len(files) > _MOST_FILES_SHOWN:
        files[_MOST_FILES_SHOWN:] = [f"{len(files) - _MOST_FILES_SHOWN:,} more"]
    entries = [
        ("model", model.identity),
        ("summary", manifest.card.summary),
        ("cannot see", manifest.card.cannot_see),
        ("method", f"{manifest.method}: {counted(known['clusters'], 'cluster')}, {', '.join(known['experts'])}"),
        ("settings", _pairs([*manifest.settings.items(), ("seed", manifest.seed)])),
        ("columns", f"{len(manifest.columns)} of the {manifest.feature_set} set: {', '.join(manifest.columns)}"),
        ("in the sensor", f"cannot run: the sensor does not compute {', '.join(missing)}" if missing else "can run"),
        ("classes", ", ".join(manifest.class_names)),
        (
            "thresholds",
            "the most likely class wins" if model.parts.most_likely else _threshold_text(known["thresholds"]),
        ),
        ("site", _pairs(known["site"].items()) if known["site"] else ""),
        ("trained on", ", ".join(files)),
        ("training rows", _pairs([*data.rows_by_class.items(), *data.notes.items()])),
        *(("scores", f"{subject}: {_pairs(figures.items())}") for subject, figures in manifest.scores.items()),
        ("credit", manifest.card.credit),
    ]
    return "\n".join(
        textwrap.fill(
            printable(text), _WIDTH, initial_indent=f"{title:<15}", subsequent_indent=" " * 15, break_on_hyphens=False
        )
        for title, text in entries
        if text
    )


def _threshold_text(thresholds: dict[str, float]) -> str:
    return f"{max(thresholds.values()):.4g}" if len(set(thresholds.values())) == 1 else _pairs(thresholds.items())


def _pairs(pairs: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{name}={f'{value:.4g}' if isinstance(value, float) else value}" for name, value in pairs)
