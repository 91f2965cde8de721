import importlib.util

import pytest
import torch

import pointops_core as ops

BACKENDS = [("reference", "cpu"), ("numba", "cpu"), ("triton", "cpu")]
if torch.cuda.is_available():
    BACKENDS[2:] = [("reference", "cuda"), ("triton", "cuda")]


@pytest.fixture(params=BACKENDS, ids="-".join)
def device(request):
    """Runs a test on every backend. With no GPU, Triton runs in its interpreter."""
    backend, device = request.param
    if backend == "triton":
        pytest.importorskip("triton")
    torch.manual_seed(0)
    with ops.use_backend(backend), torch.device(device):
        yield torch.device(device)


@pytest.fixture
def indexed(monkeypatch):
    """Makes small clouds take the spatial indexes that large ones do."""
    monkeypatch.setattr("pointops_core.cpu.sampling.SCAN_ALL", 0)
    monkeypatch.setattr("pointops_core.cpu.sampling.MIN_BLOCK", 16)
    if importlib.util.find_spec("triton"):
        monkeypatch.setattr("pointops_core.cuda.sampling.IN_REGISTERS", 0)
        monkeypatch.setattr("pointops_core.cuda.sampling.CHUNK", 16)
        monkeypatch.setattr("pointops_core.cuda.sampling.MAX_TILES", 8)
        monkeypatch.setattr("pointops_core.cuda.selection.MAX_POINTS", 0)
        monkeypatch.setattr("pointops_core.cuda.tree.LEAF", 4)
        monkeypatch.setattr("pointops_core.cuda.tree.MAX_SLOTS", 4)
