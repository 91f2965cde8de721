"""A network's inference, and its loss and backward pass, with geometry included."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import pointnets
from lpn_benchmark.work import Bench, Laps, Work, recorded
from lpn_benchmark.work.clouds import clouds
from pointinfer.execution import Inference, autocast
from pointops_core import Graphed, use_backend


def network(
    bench: Bench,
    model: str,
    batch: int,
    points: int,
    channels: int,
    classes: int,
    categories: int,
    fields: dict[str, Any] | None = None,
    mm: int = 0,
    reference: bool = False,
) -> Work:
    """With `mm`, a product of square matrices of that size is timed too, for the floor. With
    `reference`, so is the network on the plain-torch operators."""
    device = bench.device
    net = pointnets.create_model(model, classes, channels, categories, **fields or {}).to(device)
    pos = torch.from_numpy(clouds(bench, "shapes", batch, points)).to(device)
    features = torch.randn(batch, points, channels, device=device) if channels else None
    category = torch.randint(categories, (batch,), device=device) if categories else None
    labels = torch.randint(classes, (batch, points), device=device)

    def mode(training: bool) -> None:
        if net.training != training:
            net.train(training)

    def infer(run: Callable[..., torch.Tensor]) -> torch.Tensor:
        mode(False)
        with torch.no_grad():
            return run(pos, features, category=category)

    def loss(pos: torch.Tensor) -> torch.Tensor:
        mode(True)
        return net(pos, features, category=category, labels=labels)

    def step() -> Laps:
        began = bench.clock()
        value = loss(pos)
        turned = bench.clock()
        value.backward()
        net.zero_grad()
        ended = bench.clock()
        return Laps(step=ended - began, backward=ended - turned)

    def whole_step(pos: torch.Tensor, precision: str) -> torch.Tensor:
        with autocast(device, precision):
            value = loss(pos)
        value.backward()
        net.zero_grad()
        return value.detach()

    calls: dict[str, Callable[[], Any]] = {
        "inference": partial(infer, net),
        "step": step,
    }
    if mm:
        square = torch.randn(mm, mm, device=device)
        calls["mm"] = partial(torch.mm, square, square, out=torch.empty_like(square))
    if device.type == "cuda":
        calls["step bf16"] = partial(whole_step, pos, "bfloat16")
        calls["inference bf16 graph"] = recorded(partial(infer, Inference(net, "bfloat16")))
        calls["step bf16 graph"] = recorded(partial(Graphed(whole_step), pos, "bfloat16"))
    if reference:
        plain = use_backend("reference")
        calls["inference reference"] = plain(partial(infer, net))
        calls["step reference"] = plain(partial(whole_step, pos, "float32"))
    return Work(calls)
