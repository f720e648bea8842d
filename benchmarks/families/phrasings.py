"""Edits that keep a kernel's meaning, each beside the plain form of that kernel."""

import functools
from dataclasses import dataclass

import torch

import phrasings
import tilec
from contest import Contest

NEEDS_GPU = True
_GROUPS = (700, 1300, 0, 2500, 90, 1024, 1578, 1000)
# "in place" adds to its output, so it cannot be called again and again.
_KERNELS = {
    "GEMM": ([edit for edit in phrasings.GEMM_EDITS if edit != "in place"], phrasings.gemm, (8192, 8192, 4096)),
    "attention": (phrasings.ATTENTION_EDITS, phrasings.attention, (4, 16, 4096, 128)),
    "causal attention": (phrasings.ATTENTION_EDITS, phrasings.attention, (4, 16, 4096, 128, True)),
    "grouped GEMM": (phrasings.GROUPED_EDITS, phrasings.grouped, (_GROUPS, 4096, 4096)),
    "decode": (phrasings.DECODE_EDITS, phrasings.decode, ([4096, 1000] * 64, 8, 128)),
}


@dataclass
class _Edit(Contest):
    def entries(self, options):
        return (entry for entry in super().entries(options) if entry[1] != "tilelang")

    def compile(self, tensors, compiler, tuning, flipped):
        return tilec.compile(self.kernel().program, out_idx=-1, pass_configs={"tilec.disable": set(flipped)})

    def tensors(self):
        return self.kernel().inputs("cuda")[:-1]


def _contest(name, edit, build, sizes):
    phrasing, plain = (functools.cache(functools.partial(build, each, *sizes)) for each in (edit, "plain"))

    def peers(*tensors):
        return {"plain": functools.partial(tilec.compile(plain().program, out_idx=-1), *tensors)}

    def expected(*tensors):
        return phrasing().expected(*tensors)

    row, tolerance = {"kernel": name, "edit": edit}, 2 * torch.finfo(torch.bfloat16).eps
    return _Edit(row, phrasing, [], {}, [{}], peers, expected, tolerance, phrasing().flops)


@functools.cache
def contests():
    return [_contest(name, edit, build, sizes) for name, (edits, build, sizes) in _KERNELS.items() for edit in edits]
