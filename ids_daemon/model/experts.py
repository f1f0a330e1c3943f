"""The experts that are matrix products, which numpy does as fast as a kernel would, with nothing to compile.

`probabilities` takes one float64 row of inputs for each flow and gives one column for each of `classes`.
"""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from ids_daemon.model.checks import LARGEST_VALUE, require, require_array, require_range
from ids_daemon.model.trees import Trees

MAX_HIDDEN_UNITS = 4096
MAX_DECISIONS = 4096
_VECTORS_AT_ONCE = 512


class Network(Struct, frozen=True, forbid_unknown_fields=True, tag="network"):
    """One hidden layer of tanh units."""

    classes: list[str]
    hidden_weights: np.ndarray
    hidden_bias: np.ndarray
    output_weights: np.ndarray
    output_bias: np.ndarray
    output: Literal["softmax", "sigmoid"]
    """With `sigmoid`, each output is squashed on its own and the results are scaled to sum to 1."""

    def check(self, inputs: int) -> None:
        require_array("hidden weights", self.hidden_weights, np.float64, inputs, None)
        units = self.hidden_weights.shape[1]
        require(units <= MAX_HIDDEN_UNITS, f"a network has over {MAX_HIDDEN_UNITS} hidden units")
        require_array("hidden biases", self.hidden_bias, np.float64, units)
        require_array("output weights", self.output_weights, np.float64, units, len(self.classes))
        require_array("output biases", self.output_bias, np.float64, len(self.classes))

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        sums = np.tanh(points @ self.hidden_weights + self.hidden_bias) @ self.output_weights + self.output_bias
        return _softmax(sums if self.output == "softmax" else -np.logaddexp(0, -sums))


class SupportVectors(Struct, frozen=True, forbid_unknown_fields=True, tag="svm"):
    """Decisions `kernel(point, vectors) @ coefficients + intercepts`, by votes of class pairs or one for each class."""

    classes: list[str]
    vectors: np.ndarray | None
    """None for a linear machine, whose coefficients apply to the inputs themselves."""
    gamma: Annotated[float, Meta(ge=0, le=LARGEST_VALUE)]
    coefficients: np.ndarray
    intercepts: np.ndarray
    one_vs_one: bool
    """Pairs come in the order (0, 1), (0, 2) ... (1, 2) ..., and a positive decision is a vote for the first."""

    def check(self, inputs: int) -> None:
        count = len(self.classes)
        decisions = count * (count - 1) // 2 if self.one_vs_one else count
        require(decisions <= MAX_DECISIONS, f"an SVM has over {MAX_DECISIONS} pairs of classes")
        if self.vectors is not None:
            require_array("support vectors", self.vectors, np.float32, None, inputs)
        terms = inputs if self.vectors is None else len(self.vectors)
        require_array("SVM coefficients", self.coefficients, np.float64, terms, decisions)
        require_array("SVM intercepts", self.intercepts, np.float64, decisions)

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        """An SVM has no probabilities. The winner gets half, and the margins share out the other half."""
        votes = margins = decisions = self._decisions(points)
        if self.one_vs_one:
            first, second = (np.eye(len(self.classes))[side] for side in np.triu_indices(len(self.classes), 1))
            votes = (decisions > 0) @ first + (decisions <= 0) @ second
            margins = decisions @ (first - second) / len(self.classes)
        shares = 0.499 * _softmax(margins)
        shares[np.arange(len(points)), votes.argmax(axis=1)] += 0.501
        return shares

    def _decisions(self, points: np.ndarray) -> np.ndarray:
        if self.vectors is None:
            return points @ self.coefficients + self.intercepts
        decisions = np.tile(self.intercepts, (len(points), 1))
        lengths = (points**2).sum(axis=1, keepdims=True)
        for start in range(0, len(self.vectors), _VECTORS_AT_ONCE):
            vectors = self.vectors[start : start + _VECTORS_AT_ONCE].astype(np.float64)
            squares = np.maximum(lengths - 2 * points @ vectors.T + (vectors**2).sum(axis=1), 0)
            decisions += np.exp(-self.gamma * squares) @ self.coefficients[start : start + _VECTORS_AT_ONCE]
        return decisions


class NaiveBayes(Struct, frozen=True, forbid_unknown_fields=True, tag="naive-bayes"):
    """One Gaussian for each class and input."""

    classes: list[str]
    priors: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    def check(self, inputs: int) -> None:
        require_array("priors", self.priors, np.float64, len(self.classes))
        require_range("priors", self.priors, 0, 1)
        require_array("means", self.means, np.float64, len(self.classes), inputs)
        require_array("variances", self.variances, np.float64, len(self.classes), inputs)
        require_range("variances", self.variances, 1 / LARGEST_VALUE, LARGEST_VALUE)

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        misfits = [
            (points - mean) ** 2 @ (1 / variance) + np.log(variance).sum()
            for mean, variance in zip(self.means, self.variances, strict=True)
        ]
        return _softmax(np.log(np.maximum(self.priors, 1e-300)) - np.column_stack(misfits) / 2)


Expert = Trees | Network | SupportVectors | NaiveBayes


def _softmax(scores: np.ndarray) -> np.ndarray:
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)
