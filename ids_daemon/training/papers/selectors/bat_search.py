"""Yang's bat algorithm, searching over subsets."""

from collections.abc import Callable

import numpy as np

_HIGHEST_FREQUENCY = 2.0
_FINAL_PULSE_RATE = 0.5
_COOLING = 0.9  # Yang's alpha and gamma.


def bat_search(
    merit: Callable[[np.ndarray], np.ndarray], size: int, bats: int, iterations: int, random: np.random.RandomState
) -> tuple[np.ndarray, list[float]]:
    """The mask of `size` items with the highest merit found, and the best merit after each iteration.

    `merit` scores a stack of masks. Velocities turn into flips by the V-shaped rule of the binary bat algorithm.
    """
    position = random.rand(bats, size) < random.rand(bats, 1)
    velocity = np.zeros((bats, size))
    loudness, pulse_rate = np.ones(bats), np.zeros(bats)
    fitness = merit(position)
    best, curve = position[fitness.argmax()].copy(), [float(fitness.max())]
    for iteration in range(1, iterations + 1):
        frequency = random.uniform(0, _HIGHEST_FREQUENCY, (bats, 1))
        velocity = np.where(position == best, 0, velocity + frequency)
        flown = position ^ (random.rand(bats, size) < 2 / np.pi * np.arctan(np.pi / 2 * velocity))
        # A walk around the best subset flips one item on average, and up to two more while the bats are loud.
        walked = best ^ (random.rand(bats, size) < min(0.5, (1 + 2 * loudness.mean()) / size))
        candidate = np.where(random.rand(bats, 1) > pulse_rate[:, None], walked, flown)
        found = merit(candidate)
        moved = (found > fitness) & (random.rand(bats) < loudness)
        position[moved], fitness[moved] = candidate[moved], found[moved]
        loudness[moved] *= _COOLING
        pulse_rate[moved] = _FINAL_PULSE_RATE * (1 - np.exp(-_COOLING * iteration))
        if found.max() > curve[-1]:
            best = candidate[found.argmax()].copy()
        curve.append(max(curve[-1], float(found.max())))
    return best, curve
