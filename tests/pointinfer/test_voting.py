from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import pointnets
from pointdata.datasets import Framing, Sample, Schema, View
from pointinfer import choose_classes, vote, voting
from pointinfer.execution import batch_limit


class Echo(nn.Module):
    """Its logits are each point's position and the cloud's sampling start. Notes every batch."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))
        self.batches = []

    def forward(self, pos, features, category=None, lengths=None, start=None):
        count, size, _ = pos.shape
        lengths = torch.full((count,), size) if lengths is None else lengths
        self.batches.append((count, size, int(lengths.sum())))
        return torch.cat([pos, (start % lengths).view(-1, 1, 1).expand(-1, size, 1)], 2)


@dataclass(frozen=True)
class Overlapping(Framing):
    """Windows with repeated rows and uneven blends, which differ from vote to vote."""

    width: int

    def draw(self, sample, rng):
        return sample

    def cover(self, sample, vote=0):
        rng = np.random.default_rng(vote)
        size = len(sample.pos)
        for first in range(0, size, self.width):
            rows = np.append(
                np.arange(first, min(first + self.width, size)), rng.integers(size, size=2)
            )
            piece = Sample(sample.pos[rows], sample.features[rows], sample.labels[rows])
            yield View(piece, rows, rng.random(len(rows), np.float32))


def cloud(size):
    pos = np.random.default_rng(size).normal(size=(size, 3)).astype(np.float32)
    return Sample(pos, pos[:, :0], np.zeros(size, np.int64))


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.integers(1, 60), max_size=6),
    st.integers(1, 20),
    st.integers(1, 3),
    st.integers(1, 60),
)
def test_logits_are_the_blended_sum_however_views_are_batched(sizes, width, votes, batch_points):
    model, framing, samples = Echo(), Overlapping(width), [cloud(size) for size in sizes]
    results = list(vote(model, framing, samples, votes=votes, batch_points=batch_points))
    for sample, result in zip(samples, results, strict=True):
        weight = np.zeros(len(sample.pos))
        for index in range(votes):
            for view in framing.cover(sample, index):
                np.add.at(weight, view.rows, view.blend)
        assert result.sample is sample
        np.testing.assert_allclose(result.weight, weight, rtol=1e-5)
        np.testing.assert_allclose(result.logits[:, :3], sample.pos * weight[:, None], rtol=1e-4)
    assert all(count == 1 or count * size <= batch_points for count, size, _ in model.batches)


class Whole(Overlapping):
    def cover(self, sample, vote=0):
        yield View(sample, np.arange(len(sample.pos)), np.ones(len(sample.pos), np.float32))


@pytest.mark.parametrize("size", [8, 1000, 2048])
def test_each_vote_starts_from_another_point(size):
    sums = [next(vote(Echo(), Whole(0), [cloud(size)], votes=n)).logits[0, 3] for n in range(1, 9)]
    assert sums[0] == 0
    assert len(set(np.diff([0, *sums]))) == 8


def test_views_are_batched_with_others_of_their_size():
    model = Echo()
    list(vote(model, Whole(0), [cloud(size) for size in [10, 100] * 20], batch_points=200))
    assert all(count * size == real for count, size, real in model.batches)
    assert len(model.batches) == 11


def test_results_stream_out_before_the_samples_run_out():
    samples = iter([cloud(10)] * 1000)
    next(vote(Echo(), Whole(0), samples, batch_points=20))
    assert len(list(samples)) > 900


@pytest.mark.parametrize(("gib", "points"), [(4, 2**18), (7.6, 2**18), (80, 2**20)])
def test_the_default_batch_suits_the_network_and_the_gpu(monkeypatch, gib, points):
    small, large = (pointnets.create_model(name, 2) for name in ("lpn_next", "pointnet2"))
    assert batch_limit(None, small) == 32_768
    card, weight = Mock(total_memory=int(gib * 2**30)), Mock(device=torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(torch.nn.Module, "parameters", lambda model: iter([weight]))
    assert [batch_limit(None, small), batch_limit(None, large)] == [points, 32_768]
    assert batch_limit(5, small) == 5


def test_large_batches_are_full_and_read_only_a_little_ahead(monkeypatch):
    monkeypatch.setattr(voting, "WINDOW_POINTS", 2100)
    model, taken = Echo(), []
    samples = (taken.append(size) or cloud(size) for size in [10] * 2033)
    for given_out, logits in enumerate(voting.forward(model, samples, 1000)):
        assert np.array_equal(logits[:, :3], cloud(10).pos)
        assert len(taken) - given_out <= 2 * 210
    assert given_out == 2032
    assert [count for count, _, _ in model.batches] == [100] * 20 + [48]


def test_logits_are_handed_on_while_the_next_batch_runs():
    model = Echo()
    started = [len(model.batches) for _ in voting.forward(model, [cloud(10)] * 4, 10)]
    assert started == [2, 3, 4, 4]


def test_the_argmax_keeps_to_the_categorys_scored_classes():
    categories = {"z": (1, 2), "a": (3, 4)}
    schema = Schema(tuple("vwxyz"), (0, 1, 2, 3, 4), categories=categories, unscored=(0,))
    logits = torch.tensor([[9.0, 1, 2, 8, 3], [9, 7, 2, 1, 3]])
    assert choose_classes(logits, schema, 0).tolist() == [2, 1]
    assert choose_classes(logits, schema, 1).tolist() == [3, 4]
    assert choose_classes(logits, schema).tolist() == [3, 1]
