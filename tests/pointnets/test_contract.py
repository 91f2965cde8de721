"""What every registered network promises."""

import copy
import json

import pytest
import torch
from torch.testing import assert_close

import pointnets
import pointops_core as ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL = {"points": [[24, 12, 6], [6, 5, 4]]}  # so that small clouds are really sampled
OURS = {
    "lpn": ("lpn", SMALL),
    "lpn-concat-strided": ("lpn", {**SMALL, "xlinks": "concat", "strided": True, "pooling": "sum"}),
    "deep_lpn": ("deep_lpn", {**SMALL, "recompute": True}),
    "pointnet2": ("pointnet2", {"points": [[24] * 3, [6] * 3]}),
    "mres": ("mres", SMALL),
    "mresx": ("mresx", SMALL),
    "mresx-concat": ("mresx", {**SMALL, "xlinks": "concat"}),
    "lpn_next": ("lpn_next", {}),
    "upright": ("lpn_next", {"upright": True, "height_feature": 1, "share": 0.6}),
}
BUILT_IN = [
    name
    for name, factory in pointnets.registry._models.items()
    if factory.__module__.startswith("pointnets.")
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.device(DEVICE):
        yield


def build(variant, **fields):
    name, own = OURS[variant]
    return pointnets.create_model(name, 5, 2, 3, **{**own, "dropout": 0.0, **fields})


def batch(clouds=2, points=50, dtype=torch.float):
    pos, features = (
        torch.rand(clouds, points, 3, dtype=dtype),
        torch.randn(clouds, points, 2, dtype=dtype),
    )
    return (pos * 0.5, features, torch.randint(3, (clouds,))), (pos[..., 0] * 5).long()


def gradients(model, inputs, **options):
    loss = model(*inputs, start=0, **options)
    return loss, torch.autograd.grad(loss, list(model.parameters())), model.state_dict()


@pytest.mark.parametrize(
    ("name", "fields", "count"),
    [
        ("lpn", {"xlinks": None}, 2_137_458),
        ("deep_lpn", {"xlinks": None}, 2_896_050),
        ("pointnet2", {}, 1_883_410),
    ],
)
def test_published_parameter_counts(name, fields, count):
    model = pointnets.create_model(name, 50, 3, 16, bias=True, **fields)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


def test_mres_counts_follow_from_pointnet2():
    def count(name):
        return sum(
            p.numel() for p in pointnets.create_model(name, 50, 3, 16, bias=True).parameters()
        )

    # The stages end 64 and 128 wide, not 320 and 640. That narrows the layers which read them.
    readers = (320 - 64) * (64 + 128 + 128 + 256) + (640 - 128) * (256 + 256)
    projections = 2 * (128 + 1) * 64 + 2 * (256 + 1) * 128
    assert count("mres") == 1_883_410 - readers + projections
    pairs = [(32, 64), (64, 64), (32, 64), (64, 96), *[(64, 128), (128, 128)] * 2]
    assert count("mresx") == count("mres") + sum(2 * a * b + a + b for a, b in pairs)


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize(("points", "channels", "categories"), [(1, 0, 0), (2, 2, 0), (33, 0, 3)])
def test_one_cloud_of_any_size_with_or_without_extras(name, points, channels, categories):
    model = pointnets.create_model(name, 5, channels, categories)
    (pos, features, category), labels = batch(1, points)
    inputs = pos, features if channels else None, category if categories else None
    model(*inputs, labels=labels).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    logits = model.eval()(*inputs)
    assert logits.shape == (1, points, 5)
    assert logits.isfinite().all()


@pytest.mark.parametrize("name", BUILT_IN)
def test_stored_fields_and_weights_rebuild_the_network(name):
    model, (inputs, _) = pointnets.create_model(name, 5, 2, 3).eval(), batch(1, 20)
    fields = json.loads(json.dumps(pointnets.model_fields(model)))
    rebuilt = pointnets.create_model(name, 5, 2, 3, **fields).eval()
    rebuilt.load_state_dict(copy.deepcopy(model).state_dict())
    assert rebuilt.config == model.config
    assert torch.equal(rebuilt(*inputs), model(*inputs))


@pytest.mark.parametrize("variant", OURS)
def test_eval_logits_do_not_depend_on_the_batch(variant):
    model, ((pos, features, category), _) = build(variant).double(), batch(3, 50, torch.double)
    model(pos, features, category)
    lengths = torch.tensor([50, 17, 2])
    padding = ~ops.valid_mask(pos, lengths)
    pos[padding], features[padding] = torch.nan, torch.inf
    together = model.eval()(pos, features, category, lengths=lengths)
    assert torch.equal(together, model(pos, features, category, lengths=lengths))
    for cloud, length in enumerate(lengths):
        alone = model(
            pos[None, cloud, :length], features[None, cloud, :length], category[None, cloud]
        )
        assert_close(together[cloud, :length], alone[0])


@pytest.mark.parametrize("variant", OURS)
def test_padding_reaches_no_loss_gradient_or_statistic(variant):
    model, ((pos, features, category), labels) = build(variant).double(), batch(2, 50, torch.double)
    cut = gradients(
        copy.deepcopy(model), (pos[:, :20], features[:, :20], category), labels=labels[:, :20]
    )
    padded = gradients(
        model, (pos, features, category), labels=labels, lengths=torch.tensor([20, 20])
    )
    assert_close(padded, cut)


@pytest.mark.parametrize(
    ("variant", "field"), [("pointnet2", "lean"), ("lpn", "lean"), ("deep_lpn", "recompute")]
)
def test_memory_savings_are_exact(variant, field):
    lean, plain = (build(variant, **{field: value}).double() for value in (True, False))
    plain.load_state_dict(lean.state_dict())
    inputs, labels = batch(dtype=torch.double)
    assert_close(gradients(lean, inputs, labels=labels), gradients(plain, inputs, labels=labels))


@pytest.mark.parametrize("variant", OURS)
def test_overfits_one_batch(variant):
    model, (inputs, labels) = build(variant), batch()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    for _ in range(25):
        optimizer.zero_grad()
        model(*inputs, labels=labels, start=0).backward()
        optimizer.step()
    assert (model(*inputs, start=0).argmax(2) == labels).float().mean() > 0.95


@pytest.mark.parametrize("variant", OURS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_close(variant, dtype):
    model, (inputs, labels) = build(variant), batch()
    want = model(*inputs, labels=labels, start=0)
    with torch.autocast(DEVICE, dtype):
        got = model(*inputs, labels=labels, start=0)
    got.backward()
    assert_close(got, want, atol=0.05, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


TINY_LPN = {
    "points": [[12, 6]],
    "radii": [[0.3, 0.5]],
    "sampled_radii": [[0.5, 0.5]],
    "widths": [[[8], [8]]],
    "neighbors": [[4, 4]],
    "global_widths": [8],
    "decoder_widths": [[8], [8]],
    "repeats": 2,
}
TINY_NEXT = {"widths": [8, 8], "depths": [1, 1], "decoder_widths": [8, 8]}


@pytest.mark.parametrize(
    ("variant", "fields"), [("deep_lpn", TINY_LPN), ("lpn_next", TINY_NEXT), ("upright", TINY_NEXT)]
)
def test_compiles_as_one_graph_and_exports(variant, fields):
    torch.compiler.reset()  # a second value of `share` would become an untraceable symbol
    model, (inputs, labels) = build(variant, **fields).double(), batch(dtype=torch.double)
    twin, options = copy.deepcopy(model), {"labels": labels, "lengths": torch.tensor([50, 30])}
    twin.compile(fullgraph=True, backend="aot_eager")
    assert_close(gradients(twin, inputs, **options), gradients(model, inputs, **options))
    assert_close(torch.export.export(model.eval(), inputs).module()(*inputs), model(*inputs))


@pytest.mark.parametrize("variant", ["lpn", "lpn_next", "upright"])
def test_a_training_step_reads_no_value_back(variant):
    """Meta tensors have no values, so a step that synced with a GPU would fail here."""
    with torch.device("meta"):
        model, (inputs, labels) = build(variant, dropout=0.5), batch()
        model(*inputs, labels=labels, lengths=torch.ones(2).long()).backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in model.parameters())


def test_a_whole_network_runs_on_the_triton_kernels():
    pytest.importorskip("triton")
    model, (inputs, labels) = build("lpn", **TINY_LPN).double(), batch(2, 20, torch.double)
    results = []
    for backend in ("triton", "reference"):
        with ops.use_backend(backend):
            results.append(gradients(copy.deepcopy(model), inputs, labels=labels))
    assert_close(*results)


def test_sampling_starts_at_random_only_in_training():
    model, (inputs, _) = build("lpn"), batch()
    assert not torch.allclose(model(*inputs), model(*inputs))
    assert torch.equal(model.eval()(*inputs), model(*inputs, start=50))
    assert not torch.allclose(model(*inputs), model(*inputs, start=torch.tensor([3, 4])))


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("lnp", {}, "did you mean 'lpn'"),
        ("lpn", {"xlink": None}, "did you mean 'xlinks'"),
        ("lpn", {"xlinks": "add"}, "xlinks cannot be 'add'"),
        ("lpn", {"block": "ConvNP"}, "did you mean 'ConvPN'"),
        ("lpn", {"dropout": 1}, "below 1"),
        ("lpn", {"points": [[8, 4]]}, "same layout"),
    ],
)
def test_a_bad_config_is_refused(name, fields, message):
    with pytest.raises(ValueError, match=message):
        pointnets.create_model(name, 5, **fields)


def test_missing_inputs_are_named():
    model, ((pos, features, _), _) = build("lpn"), batch()
    with pytest.raises(ValueError, match="features of 2 channels"):
        model(pos)
    with pytest.raises(ValueError, match="category"):
        model(pos, features)
