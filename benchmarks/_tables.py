"""The public classification tables."""

import pandas as pd
from _common import SHARED
from sklearn import datasets

_UCI = {  # file, and the position of the class
    "car": ("car.data", 6),
    "tic-tac-toe": ("tic-tac-toe.data", 9),
    "house votes": ("house-votes-84.data", 0),
    "mushroom": ("agaricus-lepiota.data", 0),
}
_BUNDLED = {
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
}
NAMES = (*_UCI, *_BUNDLED)


def monks(number: int, part: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(SHARED / f"data/uci/monks-{number}.{part}", sep=r"\s+", header=None)
    return table.iloc[:, 1:7].add_prefix("a").astype("category"), table[0]


def read(name: str) -> tuple[pd.DataFrame, pd.Series]:
    if name in _BUNDLED:
        return _BUNDLED[name](return_X_y=True, as_frame=True)
    file, target = _UCI[name]
    table = pd.read_csv(SHARED / "data/uci" / file, header=None, dtype=str, na_values="?")
    return table.drop(columns=target).add_prefix("a").astype("category"), table[target]
