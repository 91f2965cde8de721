"""CUDA graphs, imitated on the CPU. A recording runs no Python again and reads nothing back, so a
value that is wrongly built into one shows here as it would on a GPU."""

import copy
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pointnets
from pointinfer.execution import Inference
from pointops_core import graphs
from pointtrain import TrainConfig, fit, fitting, planning

SMALL = {"widths": [32, 32], "depths": [1, 1], "decoder_widths": [32, 32], "dropout": 0.3}


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a value was read back"
        if operator.namespace == "profiler" or operator.is_view:
            return operator(*args, **kwargs)
        for declared, given in zip(operator._schema.arguments, args, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(given)]
        result = operator(*args, **kwargs)
        self.calls.append((operator, args, kwargs, result))
        return result

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operator, args, kwargs, kept in self.calls:
            fresh = operator(*args, **kwargs)
            for old, new in zip(tree_leaves(kept), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor):
                    old.data.copy_(new)


@pytest.fixture
def recorded(monkeypatch):
    """The graphs recorded so far. As on a GPU, recording changes no tensor and draws no number."""
    made = []

    @contextmanager
    def capture(graph, *args, **options):
        with torch.random.fork_rng([]), graph:
            yield
        for tensor, before in reversed(graph.overwritten):
            tensor.data.copy_(before)
        made.append(graph)

    monkeypatch.setattr(graphs, "has_graphs", lambda device: True)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(fitting, "_report", lambda *args: None)
    return made


@pytest.mark.parametrize(
    ("changes", "recordings"),
    [
        ({"part_loss": True}, 1),
        ({"optimizer": "adam", "norm_momentum": 0.5}, 2),
        ({"accumulate": 2}, 0),
    ],
)
def test_replayed_steps_train_as_plain_ones(recorded, monkeypatch, tmp_path, changes, recordings):
    halving = {"period_unit": "samples", "norm_period": 10, "train_on": "train+val"}
    settings = planning.Settings(**halving, **changes)
    monkeypatch.setattr(planning, "recipe_settings", lambda *args: settings)

    def weights(name):
        options = {"model_options": SMALL, "data_options": {"points": 64}, "device": "cpu"}
        run = fit(TrainConfig(out=tmp_path / name, steps=10, batch_size=2, **options))
        return run.model.state_dict()

    replayed = weights("replayed")
    assert len(recorded) == recordings
    assert sum(graph.replays for graph in recorded) == recordings * (10 // (recordings or 1) - 2)
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 0)
    assert_close(replayed, weights("plain"), rtol=0, atol=0)


def test_inference_follows_new_inputs_shapes_and_weights(recorded):
    model = pointnets.create_model("lpn_next", 5, **SMALL).eval()
    inference, results = Inference(model), []
    for points in [50, 70] * 4:
        pos, lengths = torch.rand(2, points, 3), torch.randint(1, points, (2,))
        with torch.no_grad():
            model.stem.linear.weight.normal_()
            results.append((inference(pos, lengths=lengths), model(pos, lengths=lengths)))
    assert [graph.replays for graph in recorded] == [2, 2]
    assert all(torch.equal(got, want) for got, want in results)
    twin = copy.deepcopy(inference)
    twin.model.head.output.bias.data += 1
    assert_close(twin(pos, lengths=lengths), results[-1][1] + 1)


def test_a_foreign_layer_is_never_recorded(recorded):
    class Reader(torch.nn.Linear):
        def forward(self, pos, features, **options):
            return pos * pos.max().item()

    inference = Inference(Reader(1, 1))
    assert [inference(torch.full((1, 1, 3), x)).max() for x in range(5)] == [0, 1, 4, 9, 16]
    assert not recorded
