"""What only a real GPU can show. The other tests also run on one where there is one."""

import pytest
import torch


@pytest.fixture(autouse=True)
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    torch.manual_seed(0)
    yield
    torch.cuda.empty_cache()
