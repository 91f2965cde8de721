import copy
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

import pointnets

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("name", ["lpn", "lpn_next"])
def test_weights_cast_together_give_the_same_logits_and_follow_a_change(name, monkeypatch):
    torch.manual_seed(0)
    model = pointnets.create_model(name, 5).to(DEVICE).eval()
    twin, pos = copy.deepcopy(model), torch.rand(1, 40, 3, device=DEVICE)

    @torch.no_grad()
    def before_and_after_a_change(network):
        with torch.autocast(DEVICE, torch.bfloat16):
            before = network(pos)
            for weight in network.parameters():
                weight.mul_(1.1)
            return before, network(pos)

    together = before_and_after_a_change(model)
    monkeypatch.setattr("pointnets.segmenter.casting_together", lambda *_: nullcontext())
    assert_close(together, before_and_after_a_change(twin), atol=0, rtol=0)
    assert not torch.equal(*together)
