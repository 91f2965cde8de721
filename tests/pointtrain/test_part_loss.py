import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy

import segmetrics
from pointdata.datasets import Schema
from pointinfer import RunError
from pointtrain.part_loss import part_losses, parts_table

CATEGORIES = {"mug": (0, 1), "lamp": (2, 3, 4, 5)}
TABLE = parts_table(Schema(tuple("abcdef"), tuple(range(6)), categories=CATEGORIES))


def shapes(points, seed):
    """Logits and labels of one shape of each category, some of whose points are unlabelled."""
    rng = np.random.default_rng(seed)
    labels = np.stack([rng.choice([-1, *parts], points) for parts in CATEGORIES.values()])
    labels[:, 0] = 0, 2
    return torch.from_numpy(rng.normal(size=(2, points, 6))).float(), torch.from_numpy(labels)


@given(st.integers(1, 30), st.integers(0, 2**16))
def test_a_sure_prediction_costs_what_it_loses_in_miou(points, seed):
    logits, labels = shapes(points, seed)
    metric = segmetrics.ShapeIoU(CATEGORIES, (-1,))
    for scores, truth, (name, parts) in zip(logits, labels, CATEGORIES.items(), strict=True):
        metric.update(scores[:, parts].argmax(1) + parts[0], truth, name)
    loss = part_losses(logits * 1e9, labels, TABLE, None, 0)[1]
    assert loss.item() == pytest.approx(1 - metric.compute().mean, abs=1e-6)


def test_the_iou_term_is_the_mean_loss_over_thresholds_on_the_errors():
    logits, labels = shapes(12, 0)
    thresholds, losses = (torch.arange(20_000)[:, None] + 0.5) / 20_000, []
    for scores, truth, parts in zip(logits, labels, CATEGORIES.values(), strict=True):
        for chance, part in zip(scores[truth >= 0][:, parts].softmax(1).T, parts, strict=True):
            member = truth[truth >= 0] == part
            wrong = (member.float() - chance).abs() > thresholds
            lost = wrong.sum(1) / (wrong | member).sum(1).clamp(min=1)
            losses.append(lost.mean().item() / len(parts) / 2)
    loss = part_losses(logits, labels, TABLE, None, 0)[1]
    assert loss.item() == pytest.approx(sum(losses), abs=1e-4)


def test_other_categories_and_unlabelled_points_get_no_gradient():
    logits, labels = shapes(20, 1)
    sum(part_losses(logits.requires_grad_(), labels, TABLE, None, 0.1)).backward()
    own = torch.tensor([[c in parts for c in range(6)] for parts in CATEGORIES.values()])
    assert torch.equal(logits.grad != 0, own[:, None] & (labels >= 0)[..., None])


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_cross_entropy_is_torchs_among_each_shapes_parts(smoothing):
    logits, labels = shapes(20, 2)
    weights, total = torch.rand(2, 20) * (labels >= 0), 0
    for scores, truth, weight, parts in zip(
        logits, labels, weights, CATEGORIES.values(), strict=True
    ):
        own = scores[:, parts], (truth - parts[0]).clamp(min=0)
        total += weight @ cross_entropy(*own, label_smoothing=smoothing, reduction="none")
    entropy, _ = part_losses(logits, labels, TABLE, weights, smoothing)
    torch.testing.assert_close(entropy, total / weights.sum())


def test_no_labels_cost_nothing():
    logits, labels = shapes(5, 3)
    loss = sum(part_losses(logits.requires_grad_(), labels * 0 - 1, TABLE, None, 0.1))
    assert loss == 0
    assert not torch.autograd.grad(loss, logits)[0].any()


def test_shapenet_trains_with_it_unless_told_otherwise(train, shapenet):
    def first_loss(out, **options):
        run = train(out, data=data, steps=1, batch_size=2, **options)
        return np.genfromtxt(run.folder / "log.csv", delimiter=",", names=True)["loss"]

    data = shapenet()  # an untrained network guesses among 50 classes, or between a bag's two
    assert first_loss("plain", part_loss=False) == pytest.approx(np.log(50), abs=0.4)
    assert first_loss("default") == pytest.approx(np.log(2) + 0.5, abs=0.25)


def test_it_is_refused_without_categories(train, tmp_path):
    pos = np.random.default_rng(0).random((3000, 3)) * [30, 30, 1]
    np.savez(tmp_path / "scan.npz", pos=pos, label=(pos[:, 2] > 0.5).astype(int))
    with pytest.raises(RunError, match="--part-loss is for shapes with categories"):
        train(data=tmp_path / "scan.npz", steps=1, part_loss=True)
