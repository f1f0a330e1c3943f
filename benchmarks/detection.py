"""Measure detection beyond the held-out captures: python benchmarks/detection.py LABELS.tsv FOLDS [CHECK...]

FOLDS is the folder that `models/build_default.py --keep-folds` filled. Generated traffic here uses seeds that neither
training nor the choice of settings has used.
"""

import json
import statistics
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from checks import LAB_LABELS, Checks, run_checks

from ids_daemon import simulation
from ids_daemon.addresses import PRIVATE_NETWORKS
from ids_daemon.config import Config, DetectionSettings, Network
from ids_daemon.decode.records import REAL, SECOND, SYN
from ids_daemon.engine import Engine
from ids_daemon.features import sensor_flow
from ids_daemon.model.file import Model, load_model
from ids_daemon.model.manifest import LOWEST_SEVERITY
from ids_daemon.training.captures.evaluation import Outcome, describe, replay_all, summarise
from ids_daemon.training.captures.label_table import read_label_tables
from ids_daemon.training.captures.labelled import LabelledTraffic, from_scenario
from ids_daemon.training.captures.mixing import busiest, mixed, packets_of, renamed
from ids_daemon.training.captures.rows import as_dataset, draw_rows
from ids_daemon.training.fitting import train_model

SEED = 7_003
_BACKGROUNDS = ("busy-web-server", "desktop-browsing", "dns-resolver", "windows-domain", "nat-gateway", "api-clients")
_FAST_PACKETS_PER_SECOND = 500
_ABLATION_RUNS = 20


def mixtures(captures: list[LabelledTraffic], folds: Path) -> None:
    """Each attack inside ten times its packets, whose busiest server is the victim and one client the attacker."""
    models, outcomes = json.loads((folds / "folds.json").read_text()), []
    for number, capture in enumerate(c for c in captures if c.attacks and not c.attacks[0].faint):
        hostile = packets_of(capture)
        known, addresses = capture.attacks[0], hostile["address"]
        own = addresses[known.attackers.contains(addresses[:, 0]) & known.victims.contains(addresses[:, 1])]
        background = _background(10 * len(hostile), np.ptp(hostile["time"]) / SECOND + 90, SEED + 100 * number)
        openings = background["address"][background["flags"] == SYN]
        background = renamed(background, busiest(openings[:, 1]), busiest(own[:, 1]))
        background = renamed(background, busiest(openings[:, 0], rank=2), busiest(own[:, 0]))
        outcomes += replay_all(load_model(folds / models[capture.source]), [mixed(capture, background, 60)])
    print(describe(summarise(outcomes)))


def _background(packets: int, seconds: float, seed: int) -> np.ndarray:
    parts: list[simulation.Scenario] = []
    for step, kind in enumerate(cycle(_BACKGROUNDS)):
        if sum(part.packets.size for part in parts) >= packets:
            break
        parts.append(simulation.ordinary(kind, seed + step, seconds, max_packets=packets / 3, keep_duration=True))
    return packets_of(from_scenario(simulation.merge(*parts)))


def look_alikes(model: Model) -> None:
    """An hour of each kind of ordinary traffic."""
    hours = (from_scenario(simulation.ordinary(kind, SEED, 3_600)) for kind in simulation.ORDINARY)
    outcomes = replay_all(model, hours)
    print(f"{len(outcomes)} kinds, {min(outcome.seconds for outcome in outcomes):.0f} s the shortest")
    print(describe(summarise(outcomes)))


def _generated_attacks(runs: int) -> Iterator[LabelledTraffic]:
    for kind in simulation.ATTACKS:
        for seed in range(SEED, SEED + runs):
            yield from_scenario((simulation.attack_in_traffic if seed % 2 else simulation.attack)(kind, seed))


def generated(model: Model) -> None:
    """Every kind of generated attack, half of them inside ordinary traffic."""
    print(describe(summarise(replay_all(model, _generated_attacks(10)))))


def delays(captures: list[LabelledTraffic], folds: Path) -> None:
    """The time to alert for the public scans and floods that send 500 packets in their first second."""
    models, seconds = json.loads((folds / "folds.json").read_text()), []
    for capture in captures:
        if capture.attacks and capture.attacks[0].label in ("scan", "flood"):
            known, packets = capture.attacks[0], packets_of(capture)
            own = known.attackers.contains(packets["address"][:, 0]) & known.victims.contains(packets["address"][:, 1])
            times = packets["time"][own & (packets["kind"] == REAL)]
            if np.count_nonzero(times < times[0] + SECOND) >= _FAST_PACKETS_PER_SECOND:
                (outcome,) = replay_all(load_model(folds / models[capture.source]), [capture])
                seconds.append(outcome.attacks[0].seconds_to_alert if outcome.attacks[0].alerts else np.inf)
    print(f"{len(seconds)} attacks: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


def public_server(model: Model) -> None:
    day = simulation.public_server_day(SEED)
    home = DetectionSettings(home_networks=[Network(str(text)) for text in (day.server, *PRIVATE_NETWORKS)])
    alerts = [i for i in Engine(model, Config(detection=home)).run(from_scenario(day).read()) if i.status == "opened"]
    serious = [alert for alert in alerts if alert.severity < LOWEST_SEVERITY]
    print(f"{len(alerts)} incidents, {len(serious)} above the lowest severity")
    for alert in serious:
        print(f"  {alert.direction} {alert.label} from {alert.flow.src_ip}: {alert.explanation}")


def ablation(captures: list[LabelledTraffic]) -> None:
    """Smaller models that saw no public capture at all, with one part taken away."""
    lab = read_label_tables([LAB_LABELS])
    recorded, drawn = draw_rows(lab, "sensor", 0, _ABLATION_RUNS)
    dataset = as_dataset(recorded + drawn, "sensor")
    variants = {
        "whole": (dataset, {}),
        "no clustering": (dataset, {"clusters": 1}),
        "no host windows": (dataset.with_columns(sensor_flow.COLUMNS.names), {}),
    }
    for name, (rows, settings) in variants.items():
        model = train_model(rows, settings=settings).with_manifest(second_stage=None)
        ordinary = (from_scenario(simulation.ordinary(kind, SEED, 900, 20_000)) for kind in simulation.ORDINARY)
        made = replay_all(model, _generated_attacks(3)) + replay_all(model, ordinary)
        print(f"{name}: public {_line(replay_all(model, captures))}; generated {_line(made)}")


def _line(outcomes: list[Outcome]) -> str:
    figures = "{found} of {attacks} found, {named_rightly} named, {false_incidents} false in {benign_flows:,} flows"
    return figures.format(**summarise(outcomes))


def _checks(captures: list[LabelledTraffic], model: Model, folds: Path) -> Checks:
    return {
        "mixtures": lambda: mixtures(captures, folds),
        "look-alikes": lambda: look_alikes(model),
        "generated": lambda: generated(model),
        "delays": lambda: delays(captures, folds),
        "public-server": lambda: public_server(model),
        "ablation": lambda: ablation(captures),
    }


if __name__ == "__main__":
    run_checks(__doc__, _checks, "folds")
