"""Low-memory building blocks for point networks."""

from pointops_core.norms import count_rows

from .convpn import ConvPN
from .edgeconv import EdgeConv, ResidualEdgeConv
from .edges import flat_rows, gather_edges, mix_edges
from .geometry import Geometry, Level, Link
from .globalmax import GlobalMax
from .grouping import lean_grouping, max_over_points
from .head import Head, LeanHead, cross_entropy
from .linear import Linear, linear
from .norm import Norm, synchronize_norms
from .normlast import NormLast
from .recompute import rebuild_activations, recompute
from .spiderconv import SpiderConv, taylor_terms
from .transition import Merge, Mlp, Transition
from .xconv import XConv
from .xlink import Xlink, Xlinks

__all__ = [
    "ConvPN",
    "EdgeConv",
    "Geometry",
    "GlobalMax",
    "Head",
    "LeanHead",
    "Level",
    "Linear",
    "Link",
    "Merge",
    "Mlp",
    "Norm",
    "NormLast",
    "ResidualEdgeConv",
    "SpiderConv",
    "Transition",
    "XConv",
    "Xlink",
    "Xlinks",
    "count_rows",
    "cross_entropy",
    "flat_rows",
    "gather_edges",
    "lean_grouping",
    "linear",
    "max_over_points",
    "mix_edges",
    "rebuild_activations",
    "recompute",
    "synchronize_norms",
    "taylor_terms",
]
