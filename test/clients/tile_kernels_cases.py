"""Calls each kernel of TileKernels through its public function, against the library's own reference if it has one."""

import torch
from comparing import close, same, same_but_for_ties, with_gradients
from machine import also_in_memory, warps_in_step
from tile_kernels import engram, moe, quant, transpose
from tile_kernels import torch as reference
from tile_kernels.modeling.engram.engram_gate import EngramGateFn
from tile_kernels.modeling.mhc import ops as mhc
from tile_kernels.quant.per_channel_cast_and_transpose_kernel import per_channel_cast_and_transpose
from tile_kernels.torch import engram as engram_reference

PACKED = {"use_tma_aligned_col_major_sf": True, "round_sf": True, "use_packed_ue8m0": True}


def bf16(*shape):
    return torch.randn(shape).bfloat16()


def routing(tokens=37, experts=16, topk=4):
    chosen = torch.rand(tokens, experts).argsort(1)[:, :topk].contiguous()
    return chosen.masked_fill(torch.rand(tokens, topk) < 0.2, -1)


def mapping(chosen, experts=16, alignment=16):
    """For each position its expert, token and choice, and for each choice its position. Experts start aligned."""
    choices = chosen.flatten().tolist()
    at = []
    for expert in range(experts):
        at += [number for number, each in enumerate(choices) if each == expert]
        at += [-1] * (-len(at) % alignment)
    at = torch.tensor(at, dtype=torch.int32)
    positions = torch.full((len(choices),), -1, dtype=torch.int32)
    positions[at[at >= 0]] = (at >= 0).nonzero().flatten().int()
    experts_at = torch.where(at >= 0, chosen.flatten()[at], -1).int()
    return experts_at, at.div(chosen.shape[1], rounding_mode="floor"), at, positions.view(chosen.shape)


def check_aux_fi():
    close(moe.aux_fi(chosen := routing(), 16, 4), reference.aux_fi(chosen, 16, 4))


def check_group_count():
    same(moe.group_count(chosen := routing(), 16), reference.group_count(chosen, 16))


def check_unique_group_indices():
    groups = torch.randint(-1, 8, (50, 6))
    expected = groups.clone()
    moe.inplace_unique_group_indices(groups, 8)
    reference.inplace_unique_group_indices(expected, 8)
    same(groups, expected)


def check_mask_indices():
    same(moe.mask_indices_by_tp(chosen := routing(), 16, 4, 1, 2), reference.mask_indices_by_tp(chosen, 16, 4, 1, 2))


def check_normalize_weight():
    close(moe.normalize_weight(weights := torch.rand(150, 6)), reference.normalize_weight(weights))


def check_topk_gate():
    same(moe.topk_gate(scores := torch.randn(9, 72), 6), reference.stable_topk(scores, 6))


def check_topk_groups():
    scores = torch.randn(9, 8, 32)
    same(moe.topk_sum_and_topk_group_idx(scores, 2, 4), reference.topk_sum_and_topk_group_idx(scores, 2, 4))


def check_top2_sum_gate():
    for scoring, groups in [("sigmoid", (4, 8)), ("sqrtsoftplus", (0, 0)), ("softmax", (4, 8))]:
        arguments = (torch.randn(9, 256), torch.randn(256), 8, *groups, False, 0, 1.5, 0, 4, 0, 2, scoring)
        mask = torch.rand(9) < 0.8
        chosen, weights = moe.top2_sum_gate(*arguments, mask)
        expected = reference.top2_sum_gate(*arguments, mask)
        same(chosen, expected[0])
        close(weights, expected[1])


def check_fused_mapping():
    chosen = routing(150)
    # One lane updates a count that the others have just read.
    with warps_in_step():
        experts, tokens, choices, positions, *_ = moe.get_fused_mapping(chosen, 16, 0, 16)
    same(experts, mapping(chosen)[0])
    # The order within an expert is free.
    valid, numbers = chosen.flatten() >= 0, torch.arange(chosen.numel())
    at = positions.flatten()[valid]
    same((experts[at], tokens[at], choices[at]), (chosen.flatten()[valid], numbers[valid] // 4, numbers[valid]))
    assert (positions.flatten()[~valid] == -1).all() and (choices[experts < 0] == -1).all()


def check_expand_to_fused():
    experts, _, _, positions = mapping(routing(9))
    x = bf16(9, 512)
    same(moe.expand_to_fused(x, positions, experts), reference.expand_to_fused(x, positions, experts))
    arguments = (reference.cast(x, "e4m3", (1, 128)), 128, positions, experts, True)
    same(moe.expand_to_fused_with_sf(*arguments), reference.expand_to_fused_with_sf(*arguments))


def check_reduce_fused():
    experts, _, _, positions = mapping(routing(9))
    arguments = (bf16(len(experts), 512), torch.rand(9, 4), positions)
    close(moe.reduce_fused(*arguments), reference.reduce_fused(*arguments))


def check_transpose():
    for dtype in (torch.bfloat16, torch.float32, torch.float8_e4m3fn):
        same(transpose.batched_transpose(x := torch.randn(2, 128, 192).to(dtype)), x.transpose(1, 2))


def check_engram_hash():
    sizes = torch.randint(1000, 100_000, (2, 2, 8), dtype=torch.int32)
    tokens, multipliers = torch.randint(100_000, (70, 3), dtype=torch.int32), torch.randint(1 << 40, (2, 3))
    arguments = (tokens, multipliers, sizes, engram_reference.make_offsets(sizes))
    same(engram.engram_hash(*arguments), engram_reference.engram_hash_ref(*arguments))


def check_engram_gate():
    # One token for each block. With more, the backward kernel refills a buffer that other threads may still read.
    inputs = [bf16(4, 4, 4096), bf16(4, 4, 4096), bf16(4, 4096), bf16(4, 4096), bf16(4, 4096)]
    functions = (EngramGateFn.apply, engram_reference.engram_gate_ref)
    close(*(with_gradients(function, inputs, 1e-6, 1e-6) for function in functions))


def check_per_token_cast():
    x = bf16(37, 512)
    for form, width, options in [("e4m3", 128, {}), ("e2m1", 32, PACKED), ("e4m3", 512, {"round_sf": True})]:
        same(quant.per_token_cast(x, form, width, **options), reference.cast(x, form, (1, width), **options))
    x = reference.cast(bf16(128, 512), "e4m3", (128, 128))
    same(
        quant.per_token_cast(x, "e2m1", 32, (128, 128), **PACKED),
        reference.cast(x, "e2m1", (1, 32), None, (128, 128), **PACKED),
    )


def check_per_block_cast():
    x = bf16(150, 512)
    for form, block, options in [("e4m3", (128, 128), {}), ("e2m1", (32, 32), PACKED)]:
        same(quant.per_block_cast(x, form, block, **options), reference.cast(x, form, block, **options))


def check_cast_back():
    for form, block, options in [("e4m3", (1, 128), {}), ("e2m1", (1, 32), PACKED), ("e4m3", (128, 128), {})]:
        x = reference.cast(bf16(150, 512), form, block, **options)
        same(quant.cast_back(x, "bf16", block), reference.cast_back(x, "bf16", block))


def check_cast_to_e5m6():
    same(quant.per_token_cast(x := bf16(37, 512), "e5m6", 512), reference.cast_to_e5m6(x, 512))


def check_cast_back_from_e5m6():
    x = reference.cast_to_e5m6(bf16(37, 1024), 1024, **PACKED)
    same(quant.cast_back(x, "fp32", (1, 1024), "e5m6"), reference.cast_back_from_e5m6(x, "fp32", (1, 1024)))


def check_lossless_cast():
    x = reference.cast(bf16(128, 512), "e2m1", (1, 32), round_sf=True)
    wider = quant.per_block_cast_lossless(x, "e4m3", (1, 32), (128, 128), round_sf=True)
    same(reference.cast_back(wider, "fp32", (128, 128)), reference.cast_back(x, "fp32", (1, 32)))


def check_per_channel_cast():
    same(quant.per_channel_cast(x := bf16(128, 256), "e4m3", 128), reference.cast(x, "e4m3", (128, 1)))
    x, tokens = reference.cast(bf16(37, 256), "e4m3", (1, 128)), mapping(routing())[1]
    same(
        quant.per_channel_cast_fused(x, "e4m3", 128, True, 128, tokens),
        reference.per_channel_cast_fused(x, 128, 128, True, tokens),
    )


def check_per_channel_cast_and_transpose():
    for rows in (32, 128):
        values, scales = per_channel_cast_and_transpose(x := bf16(128, 192), "e4m3", rows)
        same((values.T, scales), reference.cast(x, "e4m3", (rows, 1)))


def check_swiglu_per_channel():
    for straight in (False, True):
        x = bf16(128, 256)
        values, scales = quant.swiglu_forward_and_per_channel_cast_and_transpose(x, "e4m3", 32, True, straight, 1.5)
        expected = reference.cast(
            reference.swiglu_forward(x, None, None, 1.5).bfloat16(), "e4m3", (32, 1), round_sf=True
        )
        same_but_for_ties((values if straight else values.T, scales), expected)


def check_swiglu_per_token():
    experts, _, choices, _ = mapping(routing(9), alignment=4)
    x, weights, counts = bf16(len(experts), 512), torch.rand(9, 4), torch.zeros(2, 3, dtype=torch.int64)
    x[experts < 0] = 0
    actual = quant.swiglu_forward_and_per_token_cast(
        x, "e4m3", 128, choices, weights, experts, swiglu_clamp_value=1.5, clamped_count=counts[0]
    )
    expected = reference.cast(reference.swiglu_forward(x, choices, weights, 1.5, counts[1]), "e4m3", (1, 128))
    same_but_for_ties(*([part[experts >= 0] for part in parts] for parts in (actual, expected)))
    same(*counts)


def check_swiglu_backward():
    experts, _, choices, positions = mapping(routing(9), alignment=4)
    x = reference.cast(bf16(len(experts), 1024), "e4m3", (1, 128))
    arguments = (x, bf16(len(experts), 512), torch.rand(9, 4), choices, positions, 128)
    out, quantized, *gradients = quant.swiglu_backward_and_per_token_cast(*arguments, swiglu_clamp_value=1.5)
    expected = reference.swiglu_backward(*arguments, 1.5)
    close((out, *gradients), expected)
    same_but_for_ties(quantized, reference.cast(expected[1], "e4m3", (1, 128)))


def compare_layer(function, expected, inputs, *options, share=None):
    close(with_gradients(function, inputs, *options), with_gradients(expected, inputs, *options), share)


def check_mhc_expand():
    compare_layer(mhc.expand_to_mhc, reference.expand_to_mhc_ref, [bf16(1, 40, 256)], 4)


def check_mhc_sinkhorn():
    compare_layer(mhc.sinkhorn_normalize, reference.sinkhorn_normalize_ref, [torch.randn(1, 40, 4, 4)])


def check_mhc_head_mix():
    inputs = [torch.randn(2, 96, 4), torch.randn(1), torch.randn(4)]
    compare_layer(mhc.mhc_head_compute_mix, reference.mhc_head_compute_mix_ref, inputs, 1e-2)


def check_mhc_split_mixes():
    inputs = [torch.randn(2, 96, 24), torch.randn(3), torch.randn(24)]
    compare_layer(mhc.mhc_pre_split_mixes, reference.mhc_pre_split_mixes_ref, inputs, 4, 2.0, 1e-2)


def check_mhc_apply_mix():
    compare_layer(mhc.mhc_pre_apply_mix, reference.mhc_pre_apply_mix_ref, [bf16(1, 5, 4, 1280), torch.rand(1, 5, 4, 1)])


def check_mhc_post():
    inputs = [bf16(1, 5, 1280), bf16(1, 5, 4, 1280), torch.randn(1, 5, 4, 1), torch.randn(1, 5, 4, 4)]
    compare_layer(mhc.mhc_post, reference.mhc_post_ref, inputs)


def check_mhc_norm():
    def function(*arguments):
        return mhc.mhc_pre_norm_fn(*arguments, fuse_grad_acc=False)

    inputs = [bf16(1, 128, 4, 256), torch.randn(24, 1024), torch.randn(1024)]
    # The products are TF32's, and one gradient is bfloat16.
    compare_layer(function, reference.mhc_pre_norm_fn_ref, inputs, 1e-6, share=2**-7)


def check_mhc_big_fuse():
    residual, weights, scale, base = bf16(1, 5, 4, 1280), torch.randn(24, 5120) / 70, torch.randn(3), torch.randn(24)
    mixes = reference.mhc_pre_norm_fn_ref(residual, weights, None, 1e-6)
    pre, post, combining = reference.mhc_pre_split_mixes_ref(mixes, scale, base, 4, 2.0, 1e-2)
    expected = (post, reference.sinkhorn_normalize_ref(combining), reference.mhc_pre_apply_mix_ref(residual, pre))
    close(mhc.mhc_pre_big_fuse(residual, weights, scale, base, 1e-6, 1e-2, 1e-6, 2.0, 10), expected, 2**-7)


def check_mhc_recompute():
    residual = bf16(1, 3, 4, 2048)
    pre, post, combining = ([torch.rand(1, 3, 4, last) for _ in range(3)] for last in (1, 1, 4))
    outputs = [bf16(1, 3, 2048) for _ in range(3)]
    layer_inputs, residuals = ([torch.empty_like(like) for _ in range(3)] for like in (outputs[0], residual))
    also_in_memory.extend([*pre, *outputs, *post, *combining, *layer_inputs, *residuals])
    mhc.mhc_multilayer_recompute(residual, pre, outputs, post, combining, layer_inputs, residuals)
    also_in_memory.clear()
    for layer in range(3):
        close(layer_inputs[layer], reference.mhc_pre_apply_mix_ref(residual, pre[layer]))
        close(residuals[layer], reference.mhc_post_ref(outputs[layer], residual, post[layer], combining[layer]))
        residual = residuals[layer]
