"""The Triton backend. A function named after an operator fills its outputs, and one named after a
`fusible` chain returns what the chain does."""

from .dropout import relu_dropout
from .grouping import gather_max, gather_sum, scatter_max, scatter_sum
from .matmul import outer_sum
from .normalize import normalize, normalize_frozen, normalize_grad
from .pooling import pool_offsets, pool_offsets_backward
from .rows import inverse_distances, loss_and_error
from .sampling import farthest_point_sample
from .search import knn
from .statistics import batch_statistics, channel_sums, normalize_backward, normalize_sums

__all__ = [
    "batch_statistics",
    "channel_sums",
    "farthest_point_sample",
    "gather_max",
    "gather_sum",
    "inverse_distances",
    "knn",
    "loss_and_error",
    "normalize",
    "normalize_backward",
    "normalize_frozen",
    "normalize_grad",
    "normalize_sums",
    "outer_sum",
    "pool_offsets",
    "pool_offsets_backward",
    "relu_dropout",
    "scatter_max",
    "scatter_sum",
]
