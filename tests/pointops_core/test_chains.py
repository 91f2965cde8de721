"""The chains that CUDA fuses, on every backend, against plain torch in float64."""

import pytest
import torch
from torch.nn.functional import batch_norm, cross_entropy
from torch.testing import assert_close

import pointops_core as ops
from pointops_core import loss, matmul, norms, pooling

TOLERANCE = {torch.half: 4e-3, torch.bfloat16: 3e-2, torch.float: 2e-5, torch.double: 1e-11}


def close(got, want, dtype):
    for one, other in zip(got, want, strict=True):
        assert_close(one.double(), other, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


@pytest.fixture
def few_programs(monkeypatch):
    """Makes small inputs take the loops over rows that large ones do."""
    pytest.importorskip("triton")
    monkeypatch.setattr("pointops_core.cuda.statistics.MAX_PARTS", 2)
    monkeypatch.setattr("pointops_core.cuda.pooling.MAX_PARTS", 2)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("channels", "lengths"), [(37, [40, 0, 99]), (5, None)])
def test_batch_norm_matches_torch(device, few_programs, dtype, channels, lengths):
    x, grad = (torch.randn(2, 3, 40, channels) + 2).to(dtype)
    tables = torch.rand(4, channels, dtype=ops.compute_dtype(dtype)) + 0.5
    lengths = None if lengths is None else torch.tensor(lengths)
    valid = ops.valid_mask(x, lengths)
    x[~valid] = torch.nan
    rows, weight, bias, mean, variance = (t.double().clone() for t in (x[valid], *tables))
    leaves = [leaf.requires_grad_() for leaf in (rows, weight, bias)]
    want = batch_norm(rows, mean, variance, weight, bias, True, 0.3, 0.01).relu()

    state = norms.NormState(*tables, 0.01)
    norms.batch_statistics(x, lengths, state, None, None)  # learns nothing
    found = norms.batch_statistics(x, lengths, state, 0.3, None)
    got = ops.operators.normalize(x, found.affine, lengths, True, None)
    close([got[valid], *tables[2:]], [want, mean, variance], dtype)
    for_x, *others = norms.normalize_backward(grad, x, found, lengths, True, None)
    close([for_x[valid], *others], torch.autograd.grad(want, leaves, grad[valid].double()), dtype)
    frozen = norms.normalize_frozen(x, state, lengths, False, grad)
    want = batch_norm(rows, mean, variance, weight, bias, eps=0.01) + grad[valid]
    close([frozen[valid], frozen[~valid]], [want, grad[~valid].double()], dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("queries", "relative"), [(None, False), (None, True), (9, False)])
def test_pooled_offsets_match_the_full_tensor(device, few_programs, dtype, queries, relative):
    wide = ops.compute_dtype(dtype)
    values, weight = torch.randn(2, 30, 37).to(dtype), torch.randn(37, 3, dtype=wide)
    pos = torch.rand(2, 30, 3, dtype=wide) + 100
    query = None if queries is None else pos[:, :queries] + 0.25
    index = torch.rand(2, queries or 30, 31).argsort(2)[..., :6] - 1
    index[0, 1] = -1
    leaves = [leaf.double().clone().requires_grad_() for leaf in (values, weight)]
    gathered = torch.arange(2)[:, None, None], index
    offsets = (pos[gathered] - (pos if query is None else query)[:, :, None]).double()
    edges = leaves[0][gathered] + offsets @ leaves[1].T - (leaves[0][:, :, None] if relative else 0)
    want = edges.where(index[..., None] >= 0, -torch.inf).amax(2).nan_to_num(neginf=0)

    got, slot = pooling.pool_offsets(values, pos, query, index, weight, True, relative, True)
    grad = torch.randn_like(got).to(dtype)
    grads = pooling.pool_offsets_backward(grad, pos, query, index, slot, relative)
    close([got, *grads], [want, *torch.autograd.grad(want, leaves, grad.double())], dtype)


@pytest.mark.parametrize(("depth", "channels"), [(3, 50), (131, 130)])
@pytest.mark.parametrize("transposed", [False, True])
def test_half_products_take_any_view_of_a_weight(device, depth, channels, transposed):
    x, bias = torch.randn(2, 35, depth).half(), torch.randn(channels).half().float()
    whole = torch.randn(140, 150).half().float() / 8
    weight = (whole.T if transposed else whole)[3 : 3 + channels, 1 : 1 + depth]
    out = matmul.project(x, weight, bias)
    close([out], [x.double() @ weight.double().T + bias], torch.half)
    want = out.double().flatten(0, 1).T @ x.double().flatten(0, 1)
    close([matmul.outer_sum(out, x)], [want], torch.half)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("classes", "smoothing"), [(50, 0.2), (3, 0), (1, 0.1)])
def test_the_loss_and_its_error_match_torch(device, dtype, classes, smoothing):
    logits, labels = (5 * torch.randn(70, classes)).to(dtype), torch.randint(classes, (70,))
    shares, leaf = torch.rand(70, dtype=ops.compute_dtype(dtype)), logits.double().clone()
    each = cross_entropy(leaf.requires_grad_(), labels, reduction="none", label_smoothing=smoothing)
    want = (each * shares).sum()
    got = loss.loss_and_error(logits, labels, shares, smoothing, 4.0)
    close(got, [want, *torch.autograd.grad(4 * want, leaf)], dtype)
