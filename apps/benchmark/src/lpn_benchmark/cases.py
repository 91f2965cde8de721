"""Every case of every suite. Nothing here imports torch."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from lpn_benchmark import published
from lpn_benchmark.config import Config
from pointinfer.errors import RunError
from pointtrain.config import model_fields

OURS = "ours"
BEST_PEER = "best peer"
DEPTHS = (1, 2, 4, 8)
FORMATS = ("las", "laz", "ply", "pcd", "csv", "npy", "npz", "h5", "bin")
COMMANDS = ("train", "evaluate", "predict", "benchmark")
UNEVEN = ("street", "outlier", "duplicates")
# The most of each size under --quick.
TINY = {"batch": 2, "points": 256, "count": 32, "k": 8, "width": 16, "labels": 1000, "mm": 64}


@dataclass(frozen=True)
class Case:
    """One input, and the contenders that `work` builds for it."""

    name: str
    work: str  # "module.function" under lpn_benchmark.work
    params: dict[str, Any]
    memory: tuple[str, ...] = ()  # the contenders whose peak memory is measured
    warm_up: dict[str, Any] = field(default_factory=dict)  # params of a cheap first run
    effort: float = 1.0  # multiplies the time budget


def _geometry(name: str, work: str, weigh: bool, **params: Any) -> Case:
    memory = (OURS, BEST_PEER) if weigh else ()
    small = {"points": 50_000, "count": 1000} if work == "fps" else {"points": 50_000}
    warm_up = small if params["points"] >= 1_000_000 else {}
    if params["cloud"] != "cube":
        name += f"/{params['cloud']}"
    return Case(name, f"ops.{work}", params, memory, warm_up, 1 if weigh else 0.4)


def _fps(batch: int, points: int, count: int, cloud: str = "cube", weigh: bool = False) -> Case:
    name = f"fps/{batch}x{points}/{count}"
    return _geometry(name, "fps", weigh, batch=batch, points=points, count=count, cloud=cloud)


def _knn(batch: int, points: int, k: int, cloud: str = "cube", weigh: bool = False) -> Case:
    name = f"knn/{batch}x{points}/k{k}"
    return _geometry(name, "knn", weigh, batch=batch, points=points, k=k, cloud=cloud)


def _with(case: Case, wanted: bool, **params: Any) -> Case:
    return replace(case, params=case.params | params) if wanted else case


def ops(config: Config, cuda: bool) -> Iterator[Case]:
    compiles = cuda and not config.quick
    for size in (8, 2048, 512), (1, 100_000, 10_000), (1, 1_000_000, 50_000):
        yield _fps(*size, weigh=True)
    for size in (8, 2048, 32), (8, 8192, 32), (1, 1_000_000, 16):
        yield _knn(*size, weigh=True)
    yield Case("piou/10000000", "ops.piou", {"labels": 10_000_000}, (OURS, BEST_PEER))
    for k, width in (32, 64), (8, 64), (64, 64), (32, 32), (32, 256):
        main = (k, width) == (32, 64)
        params = {"batch": 8, "points": 2048, "k": k, "width": width}
        params["compiled"] = main and not config.quick
        memory = (OURS, "torch eager", "torch compiled") if main else ()
        yield Case(f"gather/k{k}/w{width}", "ops.gather", params, memory)
        if main and cuda:
            yield Case(f"gather/k{k}/w{width}/graph", "ops.gather", params | {"graph": True})
    yield from (_fps(1, 10_000, 1000), _with(_fps(32, 2048, 256), compiles, compiled=True))
    yield from (_knn(1, points, 16) for points in (10_000, 100_000))
    yield from (_knn(1, 2048, 32), _with(_knn(32, 2048, 32), compiles, compiled=True))
    yield from (_knn(8, 2048, 8), _knn(8, 2048, 128))
    for cloud in UNEVEN:
        yield from (_fps(1, 100_000, 10_000, cloud), _knn(1, 100_000, 16, cloud))
    if config.large:
        for cloud in ("cube", *UNEVEN):
            yield from (_fps(1, 10_000_000, 100_000, cloud), _knn(1, 10_000_000, 16, cloud))


def _network(name: str, model: str, effort: float = 1, **changes: Any) -> Case:
    params = {"model": model, "batch": 8, **published.WORKLOADS["shapenet"], **changes}
    return Case(name, "networks.network", params, ("step",), {"batch": 1, "points": 1024}, effort)


def models(config: Config, cuda: bool) -> Iterator[Case]:
    if config.model is not None:
        fields = model_fields(config.model_options)
        name = "/".join(["chosen", config.model, *(f"{k}={v}" for k, v in fields.items())])
        yield _network(name, config.model, 4, batch=config.batch_size or 8, fields=fields)
        return
    plain = {"xlinks": None}
    yield _network("lpn/plain", "lpn", 6, fields=plain, mm=2048)
    yield _network("lpn/plain/8x8192", "lpn", 6, fields=plain, points=8192)
    yield _with(_network("lpn/default", "lpn", 4), cuda, reference=True)
    yield _network("lpn_next/default", "lpn_next", 4)
    for repeats in DEPTHS:
        if repeats > 1:
            yield _network(f"depth/{repeats}/kept", "lpn", fields={"repeats": repeats})
        fields = {"repeats": repeats, "recompute": True}
        yield _network(f"depth/{repeats}/recomputed", "lpn", fields=fields)
    for model in "lpn", "lpn_next":
        for batch, points in (1, 2048), (16, 2048), (1, 32_768), *[(64, 2048)] * cuda:
            yield _network(f"{model}/default/{batch}x{points}", model, batch=batch, points=points)
    for model in "lpn_next_small", "lpn_next_large":
        for batch, points in (8, 2048), (1, 32_768):
            yield _network(f"{model}/default/{batch}x{points}", model, batch=batch, points=points)
    for model in published.DEEP_GCNS:  # the paper suite has their large case
        yield _network(f"{model}/default/1x1024", model, batch=1, points=1024)
    yield _network("lpn/k16", "lpn", fields={"neighbors": [[16] * 3] * 2})
    yield _network("lpn_next/wide", "lpn_next", fields={"widths": [64, 128, 256, 512]})


def paper(config: Config, cuda: bool) -> Iterator[Case]:
    for data, workload in published.WORKLOADS.items():
        batch = config.batch_size or (8 if cuda or data == "shapenet" else 2)
        names = [*published.TABLE_5, *(published.DEEP_GCNS if data == "shapenet" else ())]
        for model in names:
            fields: dict[str, Any] = {}
            if data == "scannet" and model.removeprefix("lean_") in ("dgcnn", "pointcnn"):
                fields["variant"] = "scene"
            if data == "partnet" and model in ("lpn", "deep_lpn"):
                fields["strided"] = True
            effort = 3 if data == "shapenet" else 1
            yield _network(f"{data}/{model}", model, effort, batch=batch, fields=fields, **workload)


def io(config: Config, cuda: bool) -> Iterator[Case]:
    for suffix in FORMATS:
        for points in 2048, 1_000_000:
            large = points > 2048
            params = {"suffix": suffix, "points": points}
            memory = (OURS, BEST_PEER) if large else ()
            yield Case(f"read/{suffix}/{points}", "files.read", params, memory, {}, 0.2 + large / 2)
    for command in COMMANDS:
        yield Case(f"help/{command}", "commands.usage", {"command": command})
    yield Case("predict/2048", "commands.predict", {"points": 2048})
    for command in COMMANDS[:3]:
        for points in 20_000, 1_000_000:
            params = {"command": command, "points": points}
            yield Case(f"scan/{command}/{points}", "commands.scan", params)
    yield Case("epoch/lpn", "commands.epoch", {"batch": 8, "points": 2048})
    if cuda:
        for model in "lpn_next", "lpn":
            params = {"model": model, "batch": 64, "points": 2048}
            yield Case(f"train/{model}/64x2048", "commands.training", params)
        yield Case("label/5000000", "labelling.scene", {"points": 5_000_000})


SUITES: dict[str, Callable[[Config, bool], Iterator[Case]]] = {
    suite.__name__: suite for suite in (ops, models, paper, io)
}


def select(config: Config, cuda: bool) -> list[Case]:
    """The cases that `config` asks for."""
    try:
        pattern = re.compile(config.only or "", re.IGNORECASE)
    except re.error as error:
        raise RunError(f"--only {config.only!r} is no regular expression: {error}") from error
    cases = [case for case in SUITES[config.suite](config, cuda) if pattern.search(case.name)]
    if not cases:
        raise RunError(f"no case of {config.suite} matches {config.only!r}; --list names them")
    return [_tiny(case) for case in cases] if config.quick else cases


def _tiny(case: Case) -> Case:
    sizes = {name: min(case.params[name], TINY[name]) for name in case.params.keys() & TINY}
    return replace(case, params=case.params | sizes, warm_up={}, effort=0)
