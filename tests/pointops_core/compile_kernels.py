"""Compiles every Triton kernel for real GPUs, with the arguments that its launcher really passes.

This needs no GPU, but a process without Triton's interpreter. It prints what it compiled.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

import pointops_core as ops
from pointops_core import loss, norms, operators, pooling

ARCHITECTURE = int(sys.argv[1])


def compile_instead(kernel, *args, grid, warmup, **constants):
    options = {
        key: constants.pop(key) for key in ("num_warps", "enable_fp_fusion") if key in constants
    }
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    for parameter, value in zip(kernel.params, args, strict=False):
        name = parameter.name
        # As at run time, None and mostly the integer 1 become constants.
        one = type(value) is int and value == 1 and not parameter.do_not_specialize
        if value is None or one or parameter.is_constexpr:
            constants[name] = value
        else:
            signature[name] = parameter.annotation_type or mangle_type(value)
    source, target = ASTSource(kernel, signature, constants), GPUTarget("cuda", ARCHITECTURE, 32)
    print(kernel.__name__, len(triton.compile(source, target, options).asm["cubin"]))


def call_everything(dtype, points, channels, k, padded):
    wide = ops.compute_dtype(dtype)
    lengths = torch.tensor([points]) if padded else None
    pos, x = torch.rand(1, points, 3, dtype=wide), torch.rand(1, points, channels).to(dtype)
    ops.farthest_point_sample(pos, k, lengths=lengths)
    ops.interpolation_weights(ops.knn(pos, pos, k, lengths=lengths))
    ops.knn(x.repeat(1, 1, 9), x.repeat(1, 1, 9), k, lengths=lengths)
    index, affine = torch.zeros(1, points, k).long(), torch.rand(3, channels, dtype=wide)
    weights, center = (index.to(wide), x.to(wide)) if padded else (None, None)
    slot = operators.gather_max(x, index, center, True)[1]
    operators.gather_max(x, index, center, False)
    operators.scatter_max(x, index, slot, points)
    operators.gather_sum(x, index, weights)
    operators.scatter_sum(x, index, weights, points)
    operators.channel_sums(x, lengths)
    operators.normalize(x, affine, lengths, padded, x if padded else None)
    operators.normalize_sums(x, x, affine, lengths, padded)
    operators.normalize_grad(x, x, affine, lengths, padded, affine[:2])
    operators.relu_dropout(x, 0.5, torch.tensor(0), 2**31 if padded else 0)
    loss.loss_and_error(x[0], index[0, :, 0], pos[0, :, 0], 0.1, 256.0)
    state = norms.NormState(*affine, affine[0], 1e-5)
    found = norms.batch_statistics(x, lengths, state, 0.1, None)
    norms.normalize_backward(x, x, found, lengths, padded, None)
    norms.normalize_frozen(x, state, lengths, padded, None)
    slot = pooling.pool_offsets(x, pos, None, index, affine.T, True, padded, True)[1]
    pooling.pool_offsets_backward(x, pos, None, index, slot, padded)


JITFunction.run = compile_instead
with ops.use_backend("triton"):
    call_everything(torch.float, 2048, 64, 32, padded=False)
    call_everything(torch.bfloat16, 40_000, 37, 16, padded=True)
    call_everything(torch.double, 600, 200, 500, padded=True)
    call_everything(torch.half, 1, 1, 1, padded=False)
