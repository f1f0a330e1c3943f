"""Measure `learn`: python benchmarks/retraining.py LABELS.tsv [CHECK...]"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from checks import LAB_LABELS, Checks, run_checks

from ids_daemon.config import Config
from ids_daemon.decode.records import SECOND, Batch
from ids_daemon.engine import Engine
from ids_daemon.incidents.incident import Incident
from ids_daemon.model.file import Model, load_model
from ids_daemon.simulation import attack, merge, office, shifted
from ids_daemon.training.captures.evaluation import replay_all, summarise
from ids_daemon.training.captures.label_table import read_label_tables
from ids_daemon.training.captures.labelled import LabelledTraffic, from_scenario
from ids_daemon.training.captures.mixing import batches_of, mixed, packets_of
from ids_daemon.training.captures.rows import as_dataset, draw_rows
from ids_daemon.training.fitting import train_model
from ids_daemon.training.site.learn import learn
from ids_daemon.training.site.ordinary import sample_captures

SEED = 7_002
_FEWEST_FLOWS = 2_000
_LEFT_OUT_RUNS = 10


def learned(base: Model, captures: Iterable[Iterable[Batch]]) -> Model:
    return learn(base, sample_captures(base, Config(), captures), [], budget=1).model


def alerts(model: Model, captures: Iterable[Iterable[Batch]]) -> list[Incident]:
    engine = Engine(model)
    return [incident for batches in captures for incident in engine.run(batches) if incident.status == "opened"]


def _halves(captures: list[LabelledTraffic]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """In order of time, cut where half of the flows have begun."""
    parts = sorted(map(packets_of, captures), key=lambda packets: packets["time"][0])
    flows = np.cumsum([outcome.flows for outcome in replay_all(load_model("default"), map(_traffic, parts))])
    middle = int(np.searchsorted(flows, flows[-1] / 2))
    before = flows[middle - 1] if middle else 0
    cut = int(len(parts[middle]) * (flows[-1] / 2 - before) / (flows[middle] - before))
    return [*parts[:middle], parts[middle][:cut]], [parts[middle][cut:], *parts[middle + 1 :]]


def _traffic(packets: np.ndarray) -> LabelledTraffic:
    return LabelledTraffic("", "", lambda: batches_of(packets))


def _sites(captures: list[LabelledTraffic], base: Model) -> dict[str, list[LabelledTraffic]]:
    sources = defaultdict(list)
    for capture in captures:
        if not capture.attacks:
            sources[capture.source].append(capture)
    flows = {source: sum(outcome.flows for outcome in replay_all(base, own)) for source, own in sources.items()}
    return {source: own for source, own in sources.items() if flows[source] >= _FEWEST_FLOWS}


def halves(captures: list[LabelledTraffic], base: Model) -> None:
    """Learn each large benign source's earlier half; replay its later half, and every attack."""
    attacks = [capture for capture in captures if capture.attacks]
    print("base:", "{found} of {attacks} found, {named_rightly} named".format(**summarise(replay_all(base, attacks))))
    for source, own in _sites(captures, base).items():
        earlier, later = _halves(own)
        model = learned(base, map(batches_of, earlier))
        false, result = alerts(model, map(batches_of, later)), summarise(replay_all(model, attacks))
        print(f"{source}: {len(false)} incidents later; {result['found']} found, {result['named_rightly']} named")
        for incident in false:
            print(f"  {incident.label} from {incident.flow.src_ip}: {incident.explanation}")


def unknown_classes(captures: list[LabelledTraffic], base: Model) -> None:
    """Train without one class, learn a site, and mix that class's captures into the site's later traffic."""
    lab = read_label_tables([LAB_LABELS])
    week = from_scenario(office.office_days(SEED, range(7)))
    sites = {"office": ([packets_of(week)], packets_of(from_scenario(office.office_day(SEED, 8))))}
    for source, own in _sites(captures, base).items():
        earlier, later = _halves(own)
        sites[source] = earlier, max(later, key=len)
    for label in base.manifest.class_names[1:]:
        others = [capture for capture in lab if all(known.label != label for known in capture.attacks)]
        recorded, generated = draw_rows(others, "sensor", 0, _LEFT_OUT_RUNS)
        blind = train_model(as_dataset(recorded + generated, "sensor"))
        attacks = [c for c in captures if c.attacks and c.attacks[0].label == label and not c.attacks[0].faint]
        found = {"nothing learned": summarise(replay_all(blind, attacks))["found"]}
        for name, (earlier, later) in sites.items():
            middle = float(later["time"][len(later) // 2] - later["time"][0]) / SECOND
            model = learned(blind, map(batches_of, earlier))
            found[name] = summarise(replay_all(model, (mixed(capture, later, middle) for capture in attacks)))["found"]
        print(f"{label}, of {len(attacks)}: {found}", flush=True)


def weeks(base: Model) -> None:
    """Learn an office's first week, with a scan and a flood hidden in it, then watch its second."""
    for seed in range(SEED, SEED + 3):
        hidden = [attack("syn-scan", seed), attack("syn-flood", seed)]
        first = merge(office.office_days(seed, range(7)), *(shifted(one, 1.5 * office.DAY) for one in hidden))
        model = learned(base, [from_scenario(first).read()])
        second = office.office_days(seed, range(7, 14))
        false = alerts(model, [from_scenario(second).read()])
        still = summarise(replay_all(model, map(from_scenario, hidden)))["found"]
        print(f"seed {seed}: {len(false)} false incidents in the second week; {still} of 2 hidden attacks found")
        for change in (office.bulk_upload, office.new_service):
            raised = alerts(model, [from_scenario(merge(second, change(seed, 9.5 * office.DAY))).read()])
            for incident in raised:
                if office.THERMOSTAT in (incident.flow.src_ip, incident.flow.dest_ip):
                    print(f"  {change.__name__}: {incident.label}, {incident.explanation}")
        for incident in false:
            print(f"  false: {incident.label} from {incident.flow.src_ip}: {incident.explanation}")


def _checks(captures: list[LabelledTraffic], base: Model) -> Checks:
    return {
        "halves": lambda: halves(captures, base),
        "unknown-classes": lambda: unknown_classes(captures, base),
        "weeks": lambda: weeks(base),
    }


if __name__ == "__main__":
    run_checks(__doc__, _checks)
