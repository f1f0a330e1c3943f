"""Finding the incidents in captures and logs, and handing them to the files, store and sinks that were asked for."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import msgspec
import numpy as np

from ids_daemon.config import SEVERITIES, Config
from ids_daemon.decode.decoder import BATCH_PACKETS, Decoder
from ids_daemon.decode.names.events import problems_by_reason
from ids_daemon.detectors.base import Observations
from ids_daemon.engine import EVICTION_WARNINGS, Engine
from ids_daemon.errors import UsageError, UserError
from ids_daemon.files import whole_output
from ids_daemon.incidents.incident import Incident
from ids_daemon.incidents.silence import Silence
from ids_daemon.inventory.inventory import Inventory, homeless_warning
from ids_daemon.inventory.known_host import KnownHost, merged, most_notable
from ids_daemon.inventory.listing import known_hosts
from ids_daemon.model.file import Model, load_model, model_for_input
from ids_daemon.parallel import spread, usable_cores
from ids_daemon.sinks.eve import notice_line
from ids_daemon.sinks.eve_flows import FinishedFlows
from ids_daemon.sinks.summary import most_important
from ids_daemon.sources.captures import Captures, size_of
from ids_daemon.sources.rotation import Capture, Series
from ids_daemon.store.arrays import DamagedFileError
from ids_daemon.store.notice import Notice
from ids_daemon.store.state import StateDirectory
from ids_daemon.text import counted

if TYPE_CHECKING:
    from ids_daemon.app.notify import Notifier
    from ids_daemon.store.triage import Triage

MOST_SHOWN = 2_000
"""The table and the report show this many incidents, so that a long replay stays in constant memory."""
_BYTES_WORTH_JOBS = 256 << 20
_MOST_JOBS_BY_DEFAULT = 4  # Each has its own flow table, so memory grows with them.
_SHARES_PER_JOB = 4
_MOST_BYTES_PER_SHARE = 4 << 30
_BYTES_PER_FILE = 1 << 20  # Opening a capture and resetting the engine cost about as much as reading this much.
_NOTICES_PER_TRANSACTION = 100
_LARGE_BATCH = 4 * BATCH_PACKETS

Counts = dict[str, Counter[str]]
"""The groups of figures in the summary."""


class Targets(NamedTuple):
    """Where the results go."""

    eve: str | None = None
    summary: str | None = None
    report: str | None = None
    state_dir: Path | None = None
    notify: bool = False


class Reading(NamedTuple):
    """How the files are grouped into captures, and how many are read at once."""

    continuous: bool = False
    separate: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    netflow: bool = False
    """The captures hold the datagrams of flow exporters."""


class Outcome(NamedTuple):
    shown: dict[str, list[Incident]]
    """The most severe incidents, by the name of their capture. With only one capture, the name is empty."""
    incidents: int
    totals: str
    notified: list[str]
    warnings: list[str]
    errors: list[str]
    """Damaged captures and failed sinks. The results of all that could be read have been written despite them."""


def replay(names: Sequence[str], config: Config, model_name: str, targets: Targets, reading: Reading) -> Outcome:
    notifier = _notifier(config) if targets.notify else None
    captures = Captures.named(names, config, reading.continuous, reading.separate, reading.netflow)
    files = targets.eve, targets.summary, targets.report
    captures.protect_from(*files)
    model, jobs = load_model(model_name), _job_count(captures, config, targets, reading)
    with ExitStack() as stack:
        events, totals, page = (stack.enter_context(whole_output(name)) if name else None for name in files)
        archive = stack.enter_context(closing(_Archive(targets.state_dir, config))) if targets.state_dir else None
        run = _Run(model, config, events, archive, notifier, in_detail=bool(archive or page))
        with captures.progress():
            if jobs > 1 or reading.scheduler:
                with spread(jobs, reading.scheduler):
                    run.read_in_shares(captures)
            else:
                run.read_in_turn(captures)
        summary, shown = run.summary(), most_important(run.closed, MOST_SHOWN)
        if totals:
            totals.write(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
        if page:
            from ids_daemon.app.report import report_page  # Jinja is slow to import.

            subjects, triage = [_as_text(name) for name in names], archive.triage_of(shown) if archive else {}
            page.write(report_page(shown, summary["incidents"], subjects, _totals(summary), triage))
    given = list(dict.fromkeys([*names, *(part.name for part in captures.parts)]))
    return Outcome(
        shown=_by_capture(shown, [] if reading.continuous or len(given) == 1 else given),
        incidents=summary["incidents"],
        totals=_totals(summary),
        notified=notifier.results() if notifier else [],
        warnings=[*run.passed_over(model_name), *_warnings(summary), *(archive.warnings if archive else ())],
        errors=[*captures.damage, *(notifier.failures() if notifier else ())],
    )


def find_incidents(name: str, config: Config, model: Model) -> list[Incident]:
    """The last report of every incident, however many there are."""
    captures, engines = Captures.named([name], config), _Engines(model, config, in_detail=True)
    reports = (report for capture in captures for report in engines.of(capture).run(capture))
    incidents = [report for report in reports if report.status == "closed"]
    captures.fail_if_damaged()
    return incidents


def find_hosts(name: str, config: Config) -> list[KnownHost]:
    """The home hosts of a capture or of flow logs."""
    captures, engines, hosts = Captures.named([name], config), _Engines(load_model("default"), config), []
    for capture in captures:
        engine = engines.of(capture)
        deque(engine.run(capture), 0)
        hosts += known_hosts(engine.inventory.contents(), engine.inventory.configured_names)
    captures.fail_if_damaged()
    return merged(hosts)


def passed_over(model_name: str, identity: str, records: bool) -> str:
    """What to say when `model_for_input` has put a shipped model in the place of the user's."""
    made_for, given = ("packets", "flow records") if records else ("flow records", "packets")
    return f"{model_name} is a model for {made_for}, so {identity} is used for the {given}"


def _notifier(config: Config) -> "Notifier":
    from ids_daemon.app.notify import Notifier  # HTTP and TLS are slow to import.

    return Notifier(config)


def _job_count(captures: Captures, config: Config, targets: Targets, reading: Reading) -> int:
    """How many jobs to run. By default, only a large set of captures gets more than one."""
    from_pipe = any(part.path == "-" for part in captures.parts)
    if reading.continuous or targets.state_dir or from_pipe or (targets.eve and config.eve.flows):
        if (reading.jobs or 1) > 1 or reading.scheduler:
            raise UsageError("--continuous, --state-dir, flow events and standard input need a single job")
        return 1
    large = size_of(captures.series) > _BYTES_WORTH_JOBS
    return min(reading.jobs or (min(usable_cores(), _MOST_JOBS_BY_DEFAULT) if large else 1), len(captures.series))


class _Engines:
    """One for packets and one for flow records, each with a model that suits it, and made when it is first needed."""

    def __init__(
        self,
        model: Model,
        config: Config,
        in_detail: bool = False,
        keep_evidence: bool = False,
        silences: Sequence[Silence] = (),
    ) -> None:
        self._in_detail = in_detail
        self._model, self._config, self._keep_evidence, self._silences = model, config, keep_evidence, silences
        self._made: dict[bool, Engine] = {}

    def of(self, capture: Capture) -> Engine:
        return self._engine(capture.holds_records)

    def new_decoder(self) -> Decoder:
        """Large batches cost less, but would take much of the history from which evidence is drawn."""
        return self._engine(records=False).new_decoder(BATCH_PACKETS if self._keep_evidence else _LARGE_BATCH)

    def models(self) -> dict[bool, str]:
        """The identities of those in use, by whether they read flow records."""
        return {records: engine.model.identity for records, engine in self._made.items()}

    @property
    def silenced(self) -> int:
        return sum(sum(engine.suppressor.hits.values()) for engine in self._made.values())

    def counts(self) -> Counts:
        counts: Counts = defaultdict(Counter)
        for engine in self._made.values():
            _add_counts(counts, _counts_of(engine))
        return counts

    def _engine(self, records: bool) -> Engine:
        if records not in self._made:
            model = model_for_input(self._model, records)
            self._made[records] = Engine(model, self._config, keep_evidence=self._keep_evidence)
            self._made[records].suppressor.obey(self._silences)
            self._made[records].tracker.describer.in_detail = self._in_detail
        return self._made[records]


class _Run:
    """Reads the captures, and hands each report of an incident to the targets."""

    def __init__(
        self,
        model: Model,
        config: Config,
        events: BinaryIO | None,
        archive: "_Archive | None",
        notifier: "Notifier | None",
        in_detail: bool,
    ) -> None:
        self.closed: list[Notice] = []
        self._model, self._config, self._events, self._archive = model, config, events, archive
        self._notifier, self._in_detail = notifier, in_detail
        self._by_class: Counter[str] = Counter()
        self._counts: Counts = defaultdict(Counter)
        self._models: dict[bool, str] = {}

    def read_in_turn(self, captures: Captures) -> None:
        silences = self._archive.silences if self._archive else ()
        engines = _Engines(self._model, self._config, self._in_detail, bool(self._archive), silences)
        captures.new_decoder = engines.new_decoder
        for capture in captures:
            engine = engines.of(capture)
            engine.observers = [partial(self._write_flows, capture)] if self._events and self._config.eve.flows else []
            for incident in engine.run(capture):
                self._report(capture.name_at(incident.last), incident, engine.evidence_of(incident))
            self._counts["inventory"].update(engine.inventory.sizes)
            if self._archive:
                self._archive.add_hosts(engine.inventory)
        self._counts |= engines.counts()
        self._models = engines.models()
        if self._archive and engines.silenced:
            hidden = counted(engines.silenced, "flagged flow")
            self._archive.warnings.append(f"silences in the state directory hid {hidden}; `silences list` shows them")

    def read_in_shares(self, captures: Captures) -> None:
        for share in _replay_shares(captures, self._model, self._config, self._in_detail):
            _add_counts(self._counts, share.counts)
            self._models |= share.models
            for name, incident in share.incidents:
                self._report(name, incident)

    def summary(self) -> dict[str, Any]:
        counters = self._counts["totals"].copy()
        return {
            **{name: counters.pop(name) for name in ("packets", "flows", "payload_bytes")},
            "incidents": self._by_class.total(),
            "incidents_by_class": self._by_class,
            "skipped": +self._counts["skipped"],
            **{name: count for name, count in counters.items() if name not in ("open_flows", "duplicates")},
            "inventory": self._counts["inventory"],
            "inventory_evictions": +self._counts["inventory_evictions"],
            "name_problems": +self._counts["name_problems"],
            **dict(zip(("model", "records_model"), map(self._models.get, sorted(self._models)), strict=False)),
        }

    def passed_over(self, model_name: str) -> Iterator[str]:
        for records, identity in self._models.items():
            if identity != self._model.identity and model_name != "default":
                yield passed_over(model_name, identity, records)

    def _origin(self, name: str) -> dict[str, str]:
        return {"host": self._config.host, "pcap_filename": _as_text(name)}

    def _report(self, name: str, incident: Incident, evidence: bytes | None = None) -> None:
        notice = Notice(incident, self._origin(name))
        if self._archive:
            self._archive.add(Notice(incident, notice.origin, evidence))
        if incident.severity <= SEVERITIES[self._config.eve.min_severity] and self._events:
            self._write([notice_line(notice)])
        if self._notifier and notice.is_alert:
            self._notifier.send(notice)
        if incident.status == "closed":
            self._by_class[incident.label] += 1
            # Its rows of features are most of its size, and only a verdict needs them.
            self.closed.append(Notice(msgspec.structs.replace(incident, latest_row={}, peak_row={}), notice.origin))
        if len(self.closed) > 2 * MOST_SHOWN:
            self.closed = most_important(self.closed, MOST_SHOWN)

    def _write_flows(self, capture: Capture, observed: Observations) -> None:
        self._write(
            FinishedFlows.among(observed.rows.updates, lambda interface: self._origin(capture.name_at())).lines()
        )

    def _write(self, lines: list[bytes]) -> None:
        if self._events:
            self._events.writelines(lines)
            self._events.flush()


class _Archive:
    """Fills a store. Unlike the daemon, a replay waits for the store and stops if it fails.

    It deletes nothing: the store may belong to an investigation, or to a daemon with other limits.
    """

    def __init__(self, folder: Path, config: Config) -> None:
        from ids_daemon.app.silences import silences_in_force
        from ids_daemon.store.incidents import IncidentStore  # A plain replay does without SQLite.

        self.warnings: list[str] = []
        self._state, self._most_hosts = StateDirectory(folder), config.inventory.host_capacity
        self._state.create()
        self.silences = silences_in_force(self._state)
        self._hosts: list[KnownHost] = []
        self._store = IncidentStore(folder, writable=True)
        self._unwritten: list[Notice] = []

    def add(self, notice: Notice) -> None:
        self._unwritten.append(notice)
        if len(self._unwritten) >= _NOTICES_PER_TRANSACTION:
            self._write()

    def triage_of(self, notices: Sequence[Notice]) -> "dict[str, Triage]":
        """An earlier replay may have stored the same incidents."""
        from ids_daemon.store.triage import triage_of

        self._write()
        return triage_of(self._store.database, (notice.incident.incident_id for notice in notices))

    def add_hosts(self, inventory: Inventory) -> None:
        """Call at the end of each capture."""
        self._hosts += known_hosts(inventory.contents(), inventory.configured_names)
        if len(self._hosts) > 2 * self._most_hosts:
            self._hosts = most_notable(merged(self._hosts), self._most_hosts)

    def close(self) -> None:
        try:
            self._write()
            with self._store.database.transaction():  # It keeps two replays from losing each other's hosts.
                self._write_hosts()
        finally:
            self._store.close()

    def _write_hosts(self) -> None:
        from ids_daemon.store.inventory import read_replayed_hosts, save_replayed_hosts

        state, earlier = self._state, []
        if state.inventory.exists():
            self.warnings.append(f"{state.path} holds a daemon's inventory, so the hosts of this replay are not saved")
            return
        try:
            earlier = read_replayed_hosts(state) if state.replayed_hosts.exists() else []
        except DamagedFileError as error:
            state.replayed_hosts.replace(state.damaged_inventory)
            aside = state.damaged_inventory.name
            self.warnings.append(f"cannot read {state.replayed_hosts} ({error}), so it is set aside as {aside}")
        save_replayed_hosts(state, most_notable(merged([*self._hosts, *earlier]), self._most_hosts))

    def _write(self) -> None:
        notices, self._unwritten = self._unwritten, []
        if self._store.write(notices):
            raise UserError(f"cannot save evidence in {self._store.path.parent}; check its permissions and free space")


class _Share(NamedTuple):
    """What one job found in its share of the captures."""

    incidents: list[tuple[str, Incident]]
    """Each with the name of its capture."""
    counts: Counts
    models: dict[bool, str]
    warnings: list[str]
    damage: list[str]


def _replay_shares(captures: Captures, model: Model, config: Config, in_detail: bool) -> Iterator[_Share]:
    """In the order of the captures. The kernels release the GIL, so on one machine the jobs are threads."""
    from joblib import Parallel, delayed, effective_n_jobs  # Slow to import, and most replays need no jobs.

    sizes = np.array([size_of([series]) + _BYTES_PER_FILE for series in captures.series])
    each = min(sizes.sum() / (_SHARES_PER_JOB * effective_n_jobs(None)), _MOST_BYTES_PER_SHARE)
    numbered = zip((np.cumsum(sizes) - sizes / 2) // each, captures.series, strict=True)
    shares = [[series for _, series in run] for _, run in groupby(numbered, lambda one: one[0])]
    jobs = (delayed(_replay_share)(share, Path.cwd(), model, config, in_detail) for share in shares)
    done = Parallel(effective_n_jobs(None), prefer="threads", return_as="generator", batch_size=1)(jobs)
    for series, share in zip(shares, done, strict=True):
        captures.count_as_read(series, share.warnings, share.damage)
        yield share


def _replay_share(share: Sequence[Series], folder: Path, model: Model, config: Config, in_detail: bool) -> _Share:
    if Path.cwd() != folder:  # A worker of a cluster has its own working directory.
        share = [s._replace(parts=[part._replace(path=str(folder / part.path)) for part in s.parts]) for s in share]
    warnings: list[str] = []
    engines, captures = _Engines(model, config, in_detail), Captures(share, False, warnings.append, False)
    captures.new_decoder, captures.with_names = engines.new_decoder, config.inventory.names
    incidents, sizes = [], Counter[str]()
    for capture in captures:
        engine = engines.of(capture)
        incidents += [(capture.name_at(found.last), found) for found in engine.run(capture)]
        sizes.update(engine.inventory.sizes)
    return _Share(incidents, engines.counts() | {"inventory": sizes}, engines.models(), warnings, captures.damage)


def _add_counts(total: Counts, more: Counts) -> None:
    for group, counts in more.items():
        total[group].update(counts)


def _counts_of(engine: Engine) -> Counts:
    return {
        "totals": Counter({**engine.counters(), **engine.inventory.flow_counts}),
        "skipped": engine.meter.skipped(),
        "inventory_evictions": Counter(engine.inventory.evictions),
        "name_problems": problems_by_reason(engine.meter.name_problems),
    }


def _by_capture(notices: Sequence[Notice], names: Sequence[str]) -> dict[str, list[Incident]]:
    """In the order of the names. Without names, all are in one group."""
    groups: dict[str, list[Incident]] = {_as_text(name): [] for name in names} or {"": []}
    for notice in notices:
        groups[notice.origin["pcap_filename"] if names else ""].append(notice.incident)
    return {name: incidents for name, incidents in groups.items() if incidents}


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _warnings(summary: dict[str, Any]) -> Iterator[str]:
    if homeless := homeless_warning(summary):
        yield f"{homeless} or with --home"
    for name, message in EVICTION_WARNINGS.items():
        if count := summary["evictions" if name == "flows" else f"{name[:-1]}_evictions"]:
            yield message % f"{count:,}"
    if steps := summary["clock_steps"]:
        yield f"the capture's clock was set back {counted(steps, 'time')}; durations in explanations allow for that"


def _totals(summary: dict[str, Any]) -> str:
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in summary["skipped"].items())
    found, packets, flows = (counted(summary[noun + "s"], noun) for noun in ("incident", "packet", "flow"))
    records = f", from {counted(summary['flow_records'], 'flow record')}" if "flow_records" in summary else ""
    return f"{found} in {packets} and {flows}{records}" + (f" (skipped: {skipped})" if skipped else "")
