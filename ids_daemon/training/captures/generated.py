"""The generated traffic that models learn from beside real captures."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from ids_daemon import simulation as scenarios
from ids_daemon.training.captures.labelled import LabelledTraffic, from_scenario

_ATTACK_RUNS_PER_ORDINARY_RUN = 1.5
_FEWEST_KINDS = 8  # A class with fewer kinds has more runs of each.
_MOST_FLOWS, _MOST_PACKETS = 12_000, 150_000
FIRST_TRAINING_SEED = 1 << 20
"""Seeds below this are left for tests and measurements."""


@dataclass(frozen=True)
class Recipe:
    kind: str
    seed: int
    floods_known: bool

    def traffic(self) -> LabelledTraffic:
        dice = np.random.default_rng(self.seed)
        if self.kind in scenarios.ORDINARY:
            seconds = float(dice.choice([30, 200, 1_500, 2_400], p=[0.3, 0.3, 0.2, 0.2]))
            scenario = scenarios.ordinary(self.kind, self.seed, seconds, _MOST_FLOWS, _MOST_PACKETS)
            if dice.random() < 0.1:
                scenario = scenarios.mid_connection(scenario, scenario.seconds * dice.uniform(0.1, 0.6))
        elif self.floods_known and scenarios.ATTACKS[self.kind].label != "flood" and dice.random() < 0.15:
            scenario = scenarios.attack_beside_flood(self.kind, self.seed)
        elif dice.random() < 0.5:
            scenario = scenarios.attack_in_traffic(self.kind, self.seed)
        else:
            scenario = scenarios.attack(self.kind, self.seed)
            if dice.random() < 0.2:  # A victim's replies are nobody's attack.
                scenario = scenarios.one_direction(scenario, from_clients=False)
        if dice.random() < 0.12:
            scenario = scenarios.poorly_mirrored(scenario, dice.uniform(0, 0.2), dice.choice([0, 0, 1]), self.seed)
        return from_scenario(scenario, source=f"{self.kind} {self.seed}")


def training_recipes(classes: Collection[str], seed: int, runs_per_kind: int) -> Iterator[Recipe]:
    """Ordinary traffic of every kind, and attacks of those of these classes that the generator knows."""
    runs = dict.fromkeys(scenarios.ORDINARY, runs_per_kind)
    for label in sorted(classes):
        kinds = [kind for kind, attack in scenarios.ATTACKS.items() if attack.label == label]
        runs |= {
            kind: round(runs_per_kind * _ATTACK_RUNS_PER_ORDINARY_RUN * max(_FEWEST_KINDS / len(kinds), 1))
            for kind in kinds
        }
    dice = np.random.default_rng(seed)
    for kind, count in runs.items():
        for drawn in dice.integers(FIRST_TRAINING_SEED, 1 << 31, count):
            yield Recipe(kind, int(drawn), "flood" in classes)
