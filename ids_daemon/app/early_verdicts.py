"""The verdicts that release 0.1 stored, which have no scope: bounding each by what its incident touched."""

import logging
from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from ids_daemon.app.verdicts import scope_of
from ids_daemon.errors import UserError
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model
from ids_daemon.model.site import FALSE, Scope, Verdict
from ids_daemon.store.database import StoreError
from ids_daemon.store.incidents import IncidentStore
from ids_daemon.store.sample_folder import read_periods
from ids_daemon.store.search import Query
from ids_daemon.store.state import StateDirectory
from ids_daemon.store.verdicts import read_incident_scopes, read_verdicts, save_incident_scopes

log = logging.getLogger(__name__)


def narrowed(state: StateDirectory, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Release 0.1 left one end of a verdict open if it had several hosts. Bound that by what the incident shows."""
    scopes, result = _incident_scopes(state, verdicts), []
    for verdict in verdicts:
        own = verdict.covered
        if own.unbounded and (seen := scopes.get(verdict.incident_id)):
            # The incident may have grown since it was marked, so what the verdict does name comes first.
            scope = Scope(*(getattr(own, name) or getattr(seen, name) for name in Scope.__struct_fields__))
            verdict = replace(verdict, attackers=UNSET, victim=UNSET, port=UNSET, scope=scope)
        result.append(verdict)
    return result


def with_narrowed_verdicts(state: StateDirectory, model: Model) -> Model:
    """The model keeps its identity, so that events still name its file."""
    if not (site := model.parts.site):
        return model
    verdicts = narrowed(state, site.verdicts)
    if wide := [verdict.incident_id for verdict in verdicts if verdict.said == FALSE and verdict.covered.unbounded]:
        log.warning(
            "the verdicts on %s hold for any host at one end, as their incidents are gone; see docs/retraining.md",
            ", ".join(wide),
        )
    return Model(model.manifest, replace(model.parts, site=replace(site, verdicts=verdicts)), model.content)


def keep_incident_scopes(state: StateDirectory, model: Model) -> None:
    """Save what `narrowed` needs for the stored verdicts and this model as loaded, before retention deletes it."""
    try:
        verdicts = [*(model.parts.site.verdicts if model.parts.site else ()), *read_verdicts(state, strict=False)]
        saved = read_incident_scopes(state)
        scopes = _incident_scopes(state, verdicts)
        save_incident_scopes(state, {name: scope for name, scope in scopes.items() if name not in saved})
    except (OSError, UserError) as error:
        log.warning("cannot keep the scopes of earlier verdicts: %s", error)


def _incident_scopes(state: StateDirectory, verdicts: Sequence[Verdict]) -> dict[str, Scope]:
    """For the unbounded verdicts: as saved before, else from the store, else from the traffic sample."""
    if not (wanted := {verdict.incident_id for verdict in verdicts if verdict.covered.unbounded}):
        return {}
    scopes = read_incident_scopes(state)
    for find in (_in_store, _in_sample):
        if missing := wanted - scopes.keys():
            scopes |= {incident.incident_id: scope_of(incident) for incident in find(state, missing)}
    return scopes


def _in_store(state: StateDirectory, ids: set[str]) -> list[Incident]:
    try:
        with IncidentStore(state.path) as store:
            found = [notice.incident for name in ids for notice in store.find(Query(id_prefix=name, limit=1))]
    except StoreError:  # There is none, or the daemon reports its fault.
        return []
    return [incident for incident in found if incident.incident_id in ids]


def _in_sample(state: StateDirectory, ids: set[str]) -> list[Incident]:
    try:
        periods = read_periods(state.sample)
    except OSError as error:  # It must not keep the daemon from starting.
        log.warning("cannot look for the incidents of earlier verdicts in the traffic sample: %s", error)
        return []
    return [report for period in periods for report in period.incidents if report.incident_id in ids]
