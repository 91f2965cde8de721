import numpy as np
import pytest
import torch

from pointops_core import matmul


@pytest.mark.parametrize("rows", [3, 200])
@pytest.mark.parametrize("onednn", [False, True])
def test_both_libraries_agree_with_numpy_on_any_processor(monkeypatch, onednn, rows):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(matmul, "_ONEDNN", onednn)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in ((2, rows, 7), (2, rows, 5), (5, 7), 5)]
    x, y, weight, bias = arrays
    tx, ty, tweight, tbias = (torch.from_numpy(array).float() for array in arrays)
    np.testing.assert_allclose(matmul.project(tx, tweight, tbias), x @ weight.T + bias, atol=1e-5)
    np.testing.assert_allclose(matmul.project(ty, tweight.T), y @ weight, atol=1e-5)
    np.testing.assert_allclose(matmul.outer_sum(tx, ty), np.einsum("bnc,bna->ca", x, y), atol=1e-4)
