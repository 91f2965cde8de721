import copy

import pytest
import torch
from torch.testing import assert_close

import pointnets
import pointops_core as ops

BUILT_IN = [
    name
    for name, factory in pointnets.registry._models.items()
    if factory.__module__.startswith("pointnets.") and not name.endswith(("_small", "_large"))
]
TINY = {
    "lpn": {
        "points": [[64, 32]],
        "radii": [[0.3, 0.5]],
        "sampled_radii": [[0.5, 0.5]],
        "widths": [[[32], [32]]],
        "neighbors": [[16, 16]],
        "global_widths": [32],
        "decoder_widths": [[32], [32]],
        "dropout": 0.0,
    },
    "lpn_next": {"widths": [32, 32], "depths": [1, 1], "decoder_widths": [32, 32]},
}
# The most error in the gradient, as a share of its length. Rounding changes a few pooling winners.
TOLERANCE = {torch.float: 0.01, torch.half: 0.15, torch.bfloat16: 0.4}


def batch():
    pos = torch.rand(4, 512, 3, device="cuda")
    category, lengths = torch.tensor([[0, 1, 2, 0], [512, 300, 512, 77]], device="cuda")
    return pos, torch.randn_like(pos), category, lengths, (pos[..., 0] * 5).long()


def learner(model, dtype=torch.float):
    """A function from a batch to its loss and every gradient, in one vector."""

    def learn(pos, features, category, lengths, labels):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float, cache_enabled=False):
            loss = model(pos, features, category, lengths=lengths, labels=labels, start=0)
        grads = torch.autograd.grad(loss * 256, list(model.parameters()))
        return torch.cat([loss.detach()[None], *(grad.flatten() / 256 for grad in grads)])

    return learn


def assert_agree(got, want, tolerance):
    assert_close(got[0], want[0], atol=tolerance / 10, rtol=0, check_dtype=False)
    assert (got - want)[1:].norm() < tolerance * want[1:].norm()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", TINY)
def test_gradients_match_the_reference_in_float64(name, compiled, dtype):
    torch.compiler.reset()
    model, inputs = pointnets.create_model(name, 5, 3, 3, **TINY[name]).cuda(), batch()
    with ops.use_backend("reference"):
        want = learner(copy.deepcopy(model).double())(*inputs)
    if compiled:
        model.compile(fullgraph=True)
    graphed = ops.Graphed(learner(model, dtype))
    for _ in range(ops.graphs.PLAIN_CALLS + 2):
        assert_agree(graphed(*inputs), want, TOLERANCE[dtype])


@pytest.mark.parametrize("name", [*BUILT_IN, "upright"])
def test_a_graph_follows_new_inputs_and_seeds(name):
    fields = {"upright": True} if name == "upright" else {}
    model = pointnets.create_model("lpn_next" if fields else name, 5, 3, 3, **fields).cuda()
    twin = copy.deepcopy(model)
    graphed, plain = ops.Graphed(learner(model, torch.bfloat16)), learner(twin, torch.bfloat16)
    for seed in range(ops.graphs.PLAIN_CALLS + 2):
        inputs, results = batch(), []
        for learn in graphed, plain:
            torch.manual_seed(seed)
            results.append(learn(*inputs))
        assert_agree(*results, 0.05)
    assert len(graphed._recordings) == 1
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("name", ["lpn", "lpn_next", "lean_dgcnn"])
def test_deterministic_mode_repeats_every_bit(name, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    model, inputs, results = pointnets.create_model(name, 5, 3, 3).cuda(), batch(), []
    for deterministic in (False, True, True):
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(deterministic)
        try:
            results.append(learner(model, torch.bfloat16)(*inputs))
        finally:
            torch.use_deterministic_algorithms(False)
    assert torch.equal(results[1], results[2])
    assert_agree(results[0], results[1], 0.05)
