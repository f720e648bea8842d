"""Kernels from examples/ that memory should limit, beside a device-to-device copy (medians, L2 flushed)."""

import functools

import torch

from measure import device_seconds, example, mismatch

NEEDS_GPU = True
ROWS, COLUMNS = 16384, 8192
BATCH, CONTEXT = 32, 16384


def _random(*shape):
    return torch.randn(*shape, dtype=torch.bfloat16, device="cuda")


def _decoded(Q, K, V):
    """Attention for one query in each sequence, whose heads share the key heads evenly."""
    scores = torch.einsum("bkgd,bnkd->bkgn", Q.unflatten(1, (K.shape[2], -1)).float(), K.float())
    return torch.einsum("bkgn,bnkd->bkgd", (scores / Q.shape[-1] ** 0.5).softmax(-1), V.float()).flatten(1, 2)


def _cases():
    """Yields a name, a function, its tensors, the tunings to try, and the result to expect."""
    X, weight = _random(ROWS, COLUMNS), _random(COLUMNS)
    threads = [{"threads": count} for count in (128, 256, 512)]
    normalized = torch.nn.functional.rms_norm(X.float(), (COLUMNS,), weight.float(), eps=1e-6)
    yield "RMSNorm", example("rms_norm").rms_norm, (X, weight), threads, normalized
    yield "softmax", example("softmax").softmax, (X,), threads, X.float().softmax(-1)
    groups = X.float().unflatten(1, (-1, 128))
    scaled = (groups * (448 / groups.abs().amax(-1, keepdim=True))).flatten(1)
    yield "fp8 cast", example("cast_fp8").per_token_cast, (X,), [{"block_M": rows} for rows in (16, 32, 64)], scaled

    lengths = torch.full((BATCH,), CONTEXT, dtype=torch.int32, device="cuda")
    Q, K, V = _random(BATCH, 32, 128), _random(BATCH, CONTEXT, 8, 128), _random(BATCH, CONTEXT, 8, 128)
    splits = [{"splits": count} for count in (1, 2, 4)]
    yield "GQA decode", example("flash_decoding").flash_decoding, (Q, K, V, lengths), splits, _decoded(Q, K, V)
    Q, Q_rope, KV, K_rope = (_random(BATCH, rows, width) for rows in (16, CONTEXT) for width in (512, 64))
    expected = _decoded(torch.cat([Q, Q_rope], -1), torch.cat([KV, K_rope], -1)[:, :, None], KV[:, :, None])
    splits = [{"splits": 4, "threads": 128}, {"splits": 4, "threads": 256}, {"splits": 8, "block_N": 32}]
    yield "MLA decode", example("mla_decoding").mla_decoding, (Q, Q_rope, KV, K_rope, lengths), splits, expected


def run(options):
    source, destination = _random(2, ROWS, COLUMNS)
    for name, function, tensors, tunings, expected in _cases():
        functions, errors = {"copy": functools.partial(destination.copy_, source)}, []
        for number, tuning in enumerate(tunings):
            functions[number] = functools.partial(function.compile(*tensors, **tuning), *tensors)
            results = functions[number]()
            results = results if isinstance(results, list) else [results]
            errors.append(mismatch(results[0], expected, 2 * torch.finfo(results[0].dtype).eps))
        if any(errors):
            yield {"kernel": name, "error": next(filter(None, errors))}
            continue
        seconds = device_seconds(functions, rounds=20)
        best = min(range(len(tunings)), key=seconds.get)
        speed = sum(tensor.nbytes for tensor in (*tensors, *results)) / seconds[best]
        ratio = speed / (2 * source.nbytes / seconds["copy"])
        yield {"kernel": name, "tuning": tunings[best], "TB/s": speed / 1e12, "of copy": ratio}
