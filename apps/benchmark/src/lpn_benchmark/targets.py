"""The project's targets, each judged from the results."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lpn_benchmark.cases import COMMANDS, FORMATS
from lpn_benchmark.results import MIB, Results

# The matrix products of LPN without Xlinks, at batch 8 of 2,048 points.
FORWARD_FLOP, STEP_FLOP = 8.8e9, 26.4e9
MM_FLOP = 2 * 2048**3
AGAINST_PEERS = {
    "Sampling 512 of 2,048, batch 8": "fps/8x2048/512",
    "Sampling 10k of 100k": "fps/1x100000/10000",
    "Sampling 50k of 1M": "fps/1x1000000/50000",
    "Self-kNN, k=32, batch 8 of 2,048": "knn/8x2048/k32",
    "Self-kNN, k=32, batch 8 of 8,192": "knn/8x8192/k32",
    "Self-kNN, k=16, 1M": "knn/1x1000000/k16",
    "pIoU of 10M labels, validated": "piou/10000000",
}
# The most change, in percent, of memory, inference time and step time.
SAVINGS = {
    ("lpn", "pointnet2"): (-95, None, -87.5),
    ("lean_dgcnn", "dgcnn"): (-85, None, -50),
    ("lean_spidercnn", "spidercnn"): (-70, 0, 20),
    ("lean_pointcnn", "pointcnn"): (-70, 0, 20),
    ("deep_lpn", "deepgcn_dense"): (-95, None, -90),
}


class Target(NamedTuple):
    """A figure, and the most that it should be."""

    work: str
    value: float
    limit: float
    unit: str

    @property
    def verdict(self) -> str:
        if math.isnan(self.value):
            return "not measured"
        return "met" if self.value <= self.limit else "missed"


def targets(results: Results) -> list[Target]:
    return list(_on_cuda(results) if results.machine["device"] == "cuda" else _on_cpu(results))


def _on_cpu(results: Results) -> Iterator[Target]:
    ms, mib, plain, large = results.ms, results.mib, "lpn/plain", "lpn/plain/8x8192"
    ms_per_flop = ms(plain, "mm") / MM_FLOP
    step, inference = ms(plain, "step"), ms(plain, "inference")
    yield Target("LPN loss and backward pass", step / ms_per_flop / STEP_FLOP, 1.7, "x the floor")
    yield Target("LPN inference", inference / ms_per_flop / FORWARD_FLOP, 1.5, "x the floor")
    yield Target("LPN peak training memory", mib(plain), 120, " MiB")
    yield Target("LPN step at 8,192 points", ms(large, "step") / step, 3, "x that at 2,048")
    yield Target("LPN memory at 8,192 points", mib(large) / mib(plain), 4, "x that at 2,048")
    deeper = mib("depth/8/recomputed") / mib("lpn/default")
    yield Target("Memory of 8 times the blocks, recomputed", deeper, 1.5, "x LPN's")
    for work, case in AGAINST_PEERS.items():
        yield Target(work, results.against_peer(case), 0.5, "x the best peer")
    for suffix in FORMATS:
        ratio = results.against_peer(f"read/{suffix}/1000000")
        yield Target(f"Reading 1M points of .{suffix}", ratio, 1.2, "x the library")
    yield Target("A training epoch", results.against_peer("epoch/lpn"), 1.1, "x its bare steps")
    for command in COMMANDS:
        yield Target(f"`lpn-{command} --help`", ms(f"help/{command}") / 1000, 0.5, " s")
    extra = (ms("predict/2048") - ms("predict/2048", "import torch")) / 1000
    yield Target("Labelling a file of 2,048 points", extra, 2, " s over `import torch`")
    for pair, limits in SAVINGS.items():
        for contender, limit in zip((None, "inference", "step"), limits, strict=True):
            if limit is not None:
                work = f"`{pair[0]}` against `{pair[1]}`: {contender or 'memory'}"
                yield Target(work, results.change(*pair, contender), limit, "%")


def _on_cuda(results: Results) -> Iterator[Target]:
    ms, lpn, gather = results.ms, "lpn/default", "gather/k32/w64"
    inference = "inference bf16 graph"
    yield Target("LPN inference, batch 8", ms(lpn, inference), 2, " ms")
    yield Target("LPN loss and backward pass, batch 8", ms(lpn, "step bf16 graph"), 6, " ms")
    megabytes = results.mib(lpn, "step bf16") * MIB / 1e6
    yield Target("LPN peak training memory, batch 8", megabytes, 200, " MB")
    for model in "lpn", "lpn_next":
        batch = ms(f"{model}/default/64x2048", inference)
        yield Target(f"`{model}` inference, batch 64: 15,000 shapes/s", batch, 64 / 15, " ms")
        step = ms(f"train/{model}/64x2048")
        yield Target(f"`{model}` in `lpn-train`, batch 64: 5,000 shapes/s", step, 64 / 5, " ms")
    yield Target("Sampling 256 of 2,048, batch 32", ms("fps/32x2048/256"), 0.3, " ms")
    yield Target("Self-kNN, k=16, 1M", ms("knn/1x1000000/k16"), 20, " ms")
    for case, how in (gather, "called from Python"), (f"{gather}/graph", "each in a graph"):
        fused = ms(case) / ms(case, "torch compiled")
        yield Target(f"Fused gather and max, both passes, {how}", fused, 0.5, "x compiled torch")
    yield Target("Labelling 5M points: 3M points/s", ms("label/5000000"), 5000 / 3, " ms")
