"""From the label that a table gives a row to its class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl

from ids_daemon.model.classes import NORMAL

_COMMON_CLASSES = {"benign": NORMAL, "0": NORMAL, "0.0": NORMAL, "false": NORMAL}
_COMMON_CLASSES |= {"1": "attack", "1.0": "attack", "true": "attack"}
_UNLABELLED = ("", "?", "nan", "no label", "needmanuallabel")
_DASHES = re.compile("[\x96\ufffd\u2013\u2014]+")  # CIC-IDS2017 has a Windows dash, which every copy mangles anew.
_LONGEST_LABEL = 200


def classify(texts: pl.Series, classes: Mapping[str, str], notes: Counter[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, or "" if it has none, and its finer kind. Both hold shared strings, to stay small."""
    counts = dict(texts.rename("text").value_counts().iter_rows())
    pairs = np.empty((2, len(counts)), object)
    for code, (text, count) in enumerate(counts.items()):
        kind = " ".join(_DASHES.sub("-", unicodedata.normalize("NFKC", text)).lower().split()).removesuffix(".")[
            :_LONGEST_LABEL
        ]
        name = classes.get(kind) or _COMMON_CLASSES.get(kind) or ("" if kind in _UNLABELLED else kind)
        if not name:
            notes["rows without a label skipped"] += count
        elif kind.endswith("attempted"):
            # The people who corrected CIC-IDS2017 advise this: such a flow carries no attack.
            notes["attempted attacks taken as normal"] += count
            name = NORMAL
        pairs[:, code] = name, NORMAL if name == NORMAL else kind
    codes = texts.cast(pl.Enum(list(counts))).to_physical().to_numpy()
    return pairs[0, codes], pairs[1, codes]
