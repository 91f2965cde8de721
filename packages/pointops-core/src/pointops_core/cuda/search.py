"""Chooses among the three exact searches for nearest neighbours."""

from typing import Any

from torch import Tensor

from .. import reference
from . import scan, selection, tree

MAX_INDEXED_WIDTH = 8  # boxes prune little in wider spaces


def knn(query: Tensor, pos: Tensor, k: int, *rest: Any) -> None:
    _, points, width = pos.shape
    narrow = width <= MAX_INDEXED_WIDTH
    if narrow and points > selection.MAX_POINTS:
        search = tree.knn
    elif narrow and k <= selection.MAX_K and pos.itemsize == 4:
        search = selection.knn
    else:
        search = scan.knn if min(k, points) <= scan.MAX_K else reference.knn
    search(query, pos, k, *rest)
