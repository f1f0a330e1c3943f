"""The generated traffic that models learn from beside real captures."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from ids_daemon.training import scenarios
from ids_daemon.training.captures.labelled import LabelledTraffic, from_scenario

_ATTACKS_PER_CLASS = 400
_RUNS_PER_ORDINARY_KIND = 30
_MOST_FLOWS, _MOST_PACKETS = 12_000, 150_000
FIRST_TRAINING_SEED = 1 << 20
"""Seeds below this are left for tests and measurements."""


@dataclass(frozen=True)
class Recipe:
    kind: str
    seed: int

    def traffic(self) -> LabelledTraffic:
        dice = np.random.default_rng(self.seed)
        if self.kind in scenarios.ORDINARY:
            seconds = float(dice.choice([60, 600, 1_800]))
            scenario = scenarios.ordinary(self.kind, self.seed, seconds, _MOST_FLOWS, _MOST_PACKETS)
        elif dice.random() < 0.5:
            scenario = scenarios.attack_in_traffic(self.kind, self.seed)
        else:
            scenario = scenarios.attack(self.kind, self.seed)
            if dice.random() < 0.15:  # A victim's replies are nobody's attack.
                scenario = scenarios.one_direction(scenario, from_clients=False)
        return from_scenario(scenario, source=f"{self.kind} {self.seed}")


def training_recipes(classes: Collection[str], seed: int) -> Iterator[Recipe]:
    """Ordinary traffic of every kind, and attacks of those of these classes that the generator knows."""
    runs = dict.fromkeys(scenarios.ORDINARY, _RUNS_PER_ORDINARY_KIND)
    for label in sorted(classes):
        kinds = [kind for kind, attack in scenarios.ATTACKS.items() if attack.label == label]
        runs |= {kind: _ATTACKS_PER_CLASS // len(kinds) for kind in kinds}
    dice = np.random.default_rng(seed)
    for kind, count in runs.items():
        for drawn in dice.integers(FIRST_TRAINING_SEED, 1 << 31, count):
            yield Recipe(kind, int(drawn))
