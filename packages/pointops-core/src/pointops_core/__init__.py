"""Fused point-cloud operators for PyTorch, on Numba and Triton."""

from .backends import backend_for, use_backend
from .geometry import Neighbors, farthest_point_sample, knn
from .graphs import Graphed
from .grouping import interpolate, interpolation_weights, neighbor_max, neighbor_sum, take_rows
from .layout import chunk_rows, compute_dtype, valid_mask, zero_padding

__all__ = [
    "Graphed",
    "Neighbors",
    "backend_for",
    "chunk_rows",
    "compute_dtype",
    "farthest_point_sample",
    "interpolate",
    "interpolation_weights",
    "knn",
    "neighbor_max",
    "neighbor_sum",
    "take_rows",
    "use_backend",
    "valid_mask",
    "zero_padding",
]
