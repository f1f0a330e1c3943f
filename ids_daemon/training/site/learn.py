"""Learning a site: leave the attacks out, fit the clusters, and set the threshold by the budget."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ids_daemon.errors import UserError
from ids_daemon.features import sensor
from ids_daemon.features.extractor import RECORDS, SENSOR
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model
from ids_daemon.model.manifest import BEACON
from ids_daemon.model.scorer import Scorer
from ids_daemon.model.site import MAX_VERDICTS, Site, Verdict
from ids_daemon.model.site_scorer import SiteFit, SiteScorer
from ids_daemon.store.sample_folder import HOUR, Period
from ids_daemon.text import counted
from ids_daemon.training.site.clusters import fit_site
from ids_daemon.training.site.ordinary import Ordinary, all_rows, days_covered, incidents_in, touched_by

FEWEST_FLOWS = 1_000
_FOLDS = 5
_LOWEST_THRESHOLD, _MARGIN = 3.0, 0.5
_SHORT_SAMPLE_WIDENING = 1.5
_BUDGET_SPENT = 0.5  # The rest is for what the sample never showed.


class Learned(NamedTuple):
    model: Model
    left_out: list[Incident]
    flagged_flows: int
    flows: int
    days: float
    enough: bool
    """False if there was too little traffic, so that only the verdicts were taken."""


def require_sensor_model(model: Model) -> None:
    if model.manifest.feature_set not in (SENSOR, RECORDS):
        raise UserError(
            f"{model.identity} uses {model.manifest.feature_set} features; use a sensor model, such as default"
        )


def learn(
    base: Model, periods: Sequence[Period], verdicts: Sequence[Verdict], budget: float, follows: str | None = None
) -> Learned:
    """What the base model already knows of the site is kept. `budget` is in false anomalies a day."""
    # A doubtful beacon may go on for ever, and its host would never be learned.
    earlier, incidents = base.parts.site, [one for one in incidents_in(periods) if one.label != BEACON or not one.doubt]
    flagged = sum(period.flagged_flows for period in periods)
    flows, days = sum(period.flows for period in periods) - flagged, days_covered(periods)
    rows = all_rows(periods)
    unflagged = Scorer(base, sensor.COLUMNS.features).score(rows.values).label == 0
    rows = rows.take(unflagged & ~touched_by(incidents, rows.endpoints))
    enough = flows >= FEWEST_FLOWS and len(rows.values) > 0
    if enough:
        site = replace(_calibrated(rows, earlier, days, budget), budget=budget, days=days, flows=flows)
    elif verdicts or earlier:
        site = earlier or fit_site(rows.take(np.zeros(0, np.int64)))
    else:
        found = f"{counted(flows if len(rows.values) else 0, 'ordinary flow')} outside attacks"
        raise UserError(f"the traffic holds {found}, and learning needs {FEWEST_FLOWS:,}; give it more")
    site = replace(site, verdicts=_latest([*(earlier.verdicts if earlier else ()), *verdicts], site), follows=follows)
    return Learned(base.with_site(site), incidents, flagged, flows, days, enough)


def _latest(verdicts: Sequence[Verdict], site: Site) -> list[Verdict]:
    """The last on each incident, with only the values that are consulted: whole rows would outgrow the model file."""
    by_id: dict[str, Verdict] = {}
    floors = site.floors
    for verdict in verdicts:
        by_id.pop(verdict.incident_id, None)
        by_id[verdict.incident_id] = replace(
            verdict,
            attackers=UNSET,
            victim=UNSET,
            port=UNSET,
            scope=verdict.covered,
            latest_row={name: value for name, value in verdict.latest_row.items() if name in site.kind_columns},
            peak_row={name: value for name, value in verdict.peak_row.items() if name in floors},
        )
    return list(by_id.values())[-MAX_VERDICTS:]


def _calibrated(rows: Ordinary, earlier: Site | None, days: float, budget: float) -> Site:
    """Set the threshold so that held-out rows raise no more anomalies than the budget allows.

    A host that exceeds it within one hour counts as one anomaly, and so does a new port.
    """
    site, fit = fit_site(rows, earlier), _held_out_fit(rows)
    allowed = int(_BUDGET_SPENT * budget * days)
    hours = (rows.endpoints["time"] - rows.endpoints["time"].min()) // HOUR % (1 << 24)
    hosts = np.take_along_axis(rows.endpoints["host"], fit.distances.argmax(axis=1)[:, None], axis=1)[:, 0]
    episodes, numbers = np.unique(hosts << 24 | hours, return_inverse=True)
    peaks = np.zeros(len(episodes))
    np.maximum.at(peaks, numbers, fit.distances.max(axis=1))
    threshold = max(np.sort(peaks)[::-1][allowed] + _MARGIN if allowed < len(peaks) else 0, _LOWEST_THRESHOLD)
    if len(np.unique((hours << 16 | rows.endpoints["port"])[fit.new_port])) > allowed + 1:
        site = replace(site, steady_servers=site.steady_servers[:0])  # Here, services come and go.
    threshold += _SHORT_SAMPLE_WIDENING * (days < 1)
    return replace(site, threshold=float(threshold), unfamiliar_share=float(fit.unfamiliar.mean()))


def _held_out_fit(rows: Ordinary) -> SiteFit:
    """Judge each stretch of time by what the others teach. Earlier knowledge stays out: it may hold these very rows."""
    _, firsts, periods = np.unique(rows.period, return_index=True, return_inverse=True)
    starts = rows.endpoints["time"][firsts]
    elapsed = np.cumsum(np.clip(np.diff(starts, prepend=starts[0]), 0, HOUR))
    folds, count = (elapsed * _FOLDS // (elapsed[-1] + 1))[periods], len(periods)
    fit = SiteFit(np.zeros((count, 2), "f4"), np.zeros((count, 2), "i8"), np.zeros(count, "?"), np.zeros(count, "?"))
    for fold in np.unique(folds) if folds.any() else ():
        own = folds == fold
        scorer = SiteScorer(fit_site(rows.take(~own)), sensor.COLUMNS.names)
        for whole, part in zip(fit, scorer.score(rows.endpoints[own], rows.values[own]), strict=True):
            whole[own] = part
    return fit


def starting_point(base: Model, earlier: Site | None, fresh: bool) -> Model:
    """The base model with the knowledge to build on. Starting afresh keeps only the verdicts."""
    if earlier and fresh:
        earlier = replace(fit_site(all_rows([])), verdicts=earlier.verdicts) if earlier.verdicts else None
    return base.with_site(earlier)
