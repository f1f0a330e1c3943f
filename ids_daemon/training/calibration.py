"""Turning a false-alarm budget into a threshold."""

import numpy as np

_SAME_SCORE = 1e-5


def budget_threshold(normal_scores: np.ndarray, weights: np.ndarray, false_alarms: float) -> float:
    """A threshold that at most `false_alarms` of the weight of these held-out normal rows reaches, if one can.

    It lies midway between two scores, so that rounding cannot move a row across it.
    """
    order = np.argsort(-normal_scores, kind="stable")
    over_budget = np.cumsum(weights[order]) > false_alarms * weights.sum()
    highest_passed = normal_scores[order[over_budget.argmax()]] if over_budget.any() else 0.0
    lowest_flagged = normal_scores[normal_scores > highest_passed + _SAME_SCORE].min(initial=1.0)
    return float(min((highest_passed + lowest_flagged) / 2, 1 - _SAME_SCORE))
