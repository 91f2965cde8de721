import torch
from torch.testing import assert_close

from pointtrain.optimizers import Stacks, orthogonalize

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def test_stacks_match_one_matrix_at_a_time_and_the_svd():
    torch.manual_seed(0)
    shapes = (32, 70), (300, 140), (129, 40), (50, 301), (64, 33), (130, 260)
    matrices = [torch.randn(shape) * 10.0**scale for scale, shape in enumerate(shapes, -3)]
    stacks = Stacks(tuple(matrix.shape for matrix in matrices), DEVICE)
    together = stacks.orthogonalize([matrix.to(DEVICE) for matrix in matrices])
    for matrix, got in zip(matrices, together, strict=True):
        assert_close(got.cpu(), orthogonalize(matrix), atol=0.03 if got.is_cuda else 1e-5, rtol=0)
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        assert (got.cpu() - left @ right).norm() < 0.35 * (left @ right).norm()
