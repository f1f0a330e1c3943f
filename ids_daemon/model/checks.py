"""The checks that stand between a model file and the kernels, which index without looking."""

import numpy as np

LARGEST_VALUE = 1e30


class InvalidModel(ValueError):
    """The parts of a model do not fit together."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise InvalidModel(fault)


def require_array(name: str, array: np.ndarray, dtype: type, *shape: int | None) -> None:
    """None in `shape` allows any length."""
    require(array.dtype == dtype, f"the {name} have the wrong type")
    fits = array.ndim == len(shape) and all(want in (None, got) for want, got in zip(shape, array.shape, strict=True))
    require(fits, f"the {name} have the wrong shape")
    require(array.dtype.kind != "f" or (np.abs(array) <= LARGEST_VALUE).all(), f"the {name} are not all finite")


def require_range(name: str, array: np.ndarray, lowest: float, highest: float) -> None:
    require(((array >= lowest) & (array <= highest)).all(), f"the {name} are out of range")
