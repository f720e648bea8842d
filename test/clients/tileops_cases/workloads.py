"""TileOPs' operators at the sizes of real models, which its manifest lists."""

import functools
import pkgutil
import random

import torch
import torch.nn.functional as F
from comparing import agree
from tables import size, widened
from tileops import manifest
from timing import timed, unlocked

from . import operator
from .pointwise import check_dropout
from .products import check_aligned_routes

# Many processes hold their inputs on the GPU at once.
MOST_BYTES = size(1 << 17, 2 << 30)


def gemm(a, b, trans_a, trans_b, **others):
    return None if others else (a.T if trans_a else a) @ (b.T if trans_b else b)


def attention(q, k, v, *more, is_causal, window_size_left, window_size_right, pos_encoding_mode, rope_layout, **others):
    if more or others or (window_size_left, window_size_right, pos_encoding_mode) != (-1, -1, "none"):
        return None
    visible = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(k.shape[1] - is_causal * q.shape[1])
    groups = zip(q.transpose(1, 2).chunk(k.shape[2], 1), k.transpose(1, 2).split(1, 1), v.transpose(1, 2).split(1, 1))
    return torch.cat([F.scaled_dot_product_attention(*group, visible) for group in groups], 1).transpose(1, 2)


def smooth_quant(x, smooth):
    scales = (x / smooth).abs().amax(1) / 127
    return (x / smooth / scales[:, None]).round(), scales


# For the operators whose manifest names no function of PyTorch, or one with other arguments. None means no reference.
REFERENCES = {
    "GEMM": gemm,
    "GQADense": attention,
    "SmoothQuant": smooth_quant,
    "Softmax": torch.softmax,
    "VarMean": torch.var_mean,
    "Argmax": torch.argmax,
    "Cumsum": torch.cumsum,
    "RMSNorm": lambda x, *affine, normalized_shape, **more: F.rms_norm(x, normalized_shape, *affine, **more),
    "LayerNorm": lambda x, *affine, normalized_shape, **more: F.layer_norm(x, normalized_shape, *affine, **more),
    "AdaptiveMaxPool2dIndices": F.adaptive_max_pool2d_with_indices,
    **{f"MaxPool{rank}dIndices": getattr(F, f"max_pool{rank}d_with_indices") for rank in (1, 2, 3)},
    **dict.fromkeys(["BatchNorm", "BatchNormBwd"]),
}
# For the operators that have many right answers.
CHECKS = {"Dropout": check_dropout, "MoEPermuteAlign": check_aligned_routes}


def reference_of(name, entry):
    named = entry.get("ref_api") or ""
    return REFERENCES.get(name, pkgutil.resolve_name(named) if named.startswith("torch.") else None)


def in_dtypes_of(actual, expected):
    """So that both overflow alike."""
    if isinstance(actual, torch.Tensor):
        return expected.to(actual.dtype)
    return [in_dtypes_of(*pair) for pair in zip(actual, expected, strict=True)]


def check(name, full_name, entry, row, dtypes):
    with unlocked():
        call = manifest.instantiate(manifest.entry_plan(full_name, entry, manifest.load_adts()), row, dtypes)
    if sum(map(call.bytes, call.tensors)) > MOST_BYTES:
        return "skipped"
    tensors = call.materialize(torch.get_default_device())
    parameters = call.arguments(tensors)
    inputs = {key: tensors[key] for key in entry["signature"].get("inputs") or ()}
    while inputs and [*inputs.values()][-1] is None:
        inputs.popitem()
    reference, given = reference_of(name, entry), {key: each for key, each in parameters.items() if each is not None}
    expected = reference(*map(widened, inputs.values()), **given) if reference and name not in CHECKS else None
    with unlocked():
        function = operator(entry["family"], name, **parameters)
    actual = timed(function)(**inputs)
    if name in CHECKS:
        return CHECKS[name](actual, *inputs.values(), **given)
    if expected is None:
        return "unchecked"
    return agree(actual, in_dtypes_of(actual, expected))


def _cases():
    choose = random.Random(0).choice
    for full_name, entry in manifest.load_manifest().items():
        name = full_name.removesuffix("Op").removesuffix("Fwd")
        for number, row in enumerate(entry["workloads"]):
            dtypes = choose(row.get("dtype_cases", [{}]))
            label = "-".join([str(number), row["label"], *dtypes.values()])
            yield f"{name}/{label}", functools.partial(check, name, full_name, entry, row, dtypes)


CASES = dict(_cases())
