"""Rewrites LLVM's PTX where ptxas would make wrong or slow code of it."""

from __future__ import annotations

import re
from collections import Counter

from tilec.options import Options
from tilec.transforms.builders.pointers import SHARED_SYMBOL

from .ptx import WARP

# Inline assembly may have a brace at the start of a line, so a body lasts until this.
_NEXT_SYMBOL = r"(?=^\.(?:visible|weak|entry|func)\b|\Z)"
_ENTRY = re.compile(rf"(?ms)(^\.reqntid (\d+)\n.*?^\{{\n)(.*?){_NEXT_SYMBOL}")
_BITS = {"rs": 16, "r": 32, "rd": 64}
_REGISTER = re.compile(r"%(r[sd]?)\d+")
_STORE = re.compile(r"(?m)^\t(st\.[\w.:]*\.[bus](8|16|32)\s+\[[^\]]*\], )(%\w+|\{[^}]*\});")
# The results of instructions on floats, and of those that pass a value on.
_MAY_BE_FLOAT = re.compile(r"\b(?:(?:mov|selp|shfl)\.[\w.]+|\w+\.[\w.:]*f(?:16|32|64)[\w.]*)\s+(%\w+|\{[^}]*\})")
_HALVES = re.compile(r"(?m)^\t(?:mov|ld)\.[\w.:]+\s+\{((?:%rs\d+(?:, )?)+)\}, (\S+);")
_WIDENING = re.compile(r"(?m)^\tcvt\.f32\.bf16\s+(%r\d+), (%rs\d+);")


def entry_of(ptx: str, name: str) -> re.Match[str]:
    """A kernel, with its `body` and the `blocks` that it asks of a multiprocessor."""
    head = rf"^\.visible \.entry {re.escape(name)}\(.*?^\.minnctapersm (?P<blocks>\d+)\n.*?^\{{\n"
    found = re.search(rf"(?ms){head}(?P<body>.*?){_NEXT_SYMBOL}", ptx)
    assert found is not None, f"LLVM has emitted no kernel named {name}"
    return found


def rewritten(ptx: str, options: Options) -> str:
    ptx = re.sub(r"(?m)^\s*\.file\b.*", lambda line: _without_escaped_quotes(line[0]), ptx)
    ptx = _with_breakpoints(_with_integer_stores(ptx))
    # With `.ftz` it would take the unit for special functions, at an eighth of the rate.
    ptx = ptx.replace("\tcvt.ftz.f32.bf16", "\tcvt.f32.bf16")
    if "cvt.f32.bf16" in ptx:
        ptx = _ENTRY.sub(_with_masked_halves, ptx)
    return ptx if "uniform_base" in options.disabled else _ENTRY.sub(_with_uniform_base, ptx)


def _with_masked_halves(entry: re.Match[str]) -> str:
    """ptxas widens the upper bfloat16 of a word by moving it down and shifting it back, where one mask will do."""
    head, _, body = entry.groups()
    # Only the first operand of an instruction is written.
    results = re.findall(r"(?m)(?:^|[;{])\s*(?:@!?%?\w+\s+)?[a-z][\w.:]*\s+(%rs\d+|\{[^}]*\})", body)
    writes = Counter(re.findall(r"%rs\d+", " ".join(results)))
    widened, masked = {half for _, half in _WIDENING.findall(body)}, dict[str, str]()

    def with_masks(line: re.Match[str]) -> str:
        halves, text = line[1].split(", "), line[0]
        for lower, upper in zip(halves[::2], halves[1::2]):
            if upper in widened and writes[upper] == 1:
                word = masked[upper] = f"%upper{upper[3:]}"
                source = line[2] if text.startswith("\tmov.b32") else f"{{{lower}, {upper}}}"
                text += f" mov.b32 {word}, {source}; and.b32 {word}, {word}, -65536;"
        return text

    body = _HALVES.sub(with_masks, body)
    body = _WIDENING.sub(lambda m: f"\tmov.b32 {m[1]}, {masked[m[2]]};" if m[2] in masked else m[0], body)
    return head + f"\t.reg .b32 {', '.join(masked.values())};\n" * bool(masked) + body


def _without_escaped_quotes(line: str) -> str:
    """ptxas 12.9 ends a string at an escaped quote, but takes its octal code."""
    return re.sub(r"\\.", lambda escape: r"\042" if escape[0] == '\\"' else escape[0], line)


def _with_integer_stores(ptx: str) -> str:
    """Asked to store the low bits of a register that holds a float, ptxas converts its value to an integer."""

    def is_wider(store: re.Match[str]) -> bool:
        return any(_BITS[kind] > int(store[2]) for kind in _REGISTER.findall(store[3]))

    if not any(map(is_wider, _STORE.finditer(ptx))):
        return ptx
    suspects = {found[0] for results in _MAY_BE_FLOAT.findall(ptx) for found in _REGISTER.finditer(results)}

    def with_masks(store: re.Match[str]) -> str:
        masks: list[str] = []

        def masked(register: re.Match[str]) -> str:
            if register[0] not in suspects:
                return register[0]
            bits, name = _BITS[register[1]], f"%low{len(masks)}"
            masks.append(f".reg .b{bits} {name}; and.b{bits} {name}, {register[0]}, {2 ** int(store[2]) - 1};")
            return name

        values = _REGISTER.sub(masked, store[3]) if is_wider(store) else ""
        return f"\t{{ {' '.join(masks)} {store[1]}{values}; }}" if masks else store[0]

    return _STORE.sub(with_masks, ptx)


def _with_breakpoints(ptx: str) -> str:
    """A trap assembles like a breakpoint, but may hold its role to the registers that it started with."""
    return re.sub(r"(?m)^\ttrap;", "\tbrkpt; exit;", ptx) if "setmaxnreg" in ptx else ptx


def _with_uniform_base(entry: re.Match[str]) -> str:
    """ptxas works out the start of shared memory again wherever it likes, also in a branch that one lane takes.

    It then keeps that, and every descriptor of a `wgmma`, in ordinary registers. It cannot repeat a `redux`.
    """
    head, threads, body = entry.groups()
    if "wgmma.mma_async" not in body or int(threads) % WARP:
        return entry[0]
    start = f"\t.reg .b32 %base;\n\tmov.b32 %base, {SHARED_SYMBOL};\n\tredux.sync.max.u32 %base, %base, -1;\n"
    return head + start + re.sub(rf"(mov\.b32\s+%r\d+), {SHARED_SYMBOL};", r"\1, %base;", body)
