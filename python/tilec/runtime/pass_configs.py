"""Turns the language's `pass_configs` and `compile_flags` into the compiler's options."""

from __future__ import annotations

import enum
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tilec.options import SWITCHES, Options


class PassConfigKey(str, enum.Enum):
    """The keys of `pass_configs`. Their plain strings work too."""

    TILEC_DISABLE = "tilec.disable"
    TILEC_ENABLE = "tilec.enable"
    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"
    TL_DISABLE_SHARED_MEMORY_REUSE = "tl.disable_shared_memory_reuse"

    # Hints: no result depends on them, and the compiler makes these choices itself.
    TIR_DISABLE_CSE = "tirx.disable_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tirx.disable_storage_rewrite"
    TIR_DISABLE_VECTORIZE = "tir.disable_vectorize"
    TIR_MERGE_STATIC_SMEM = "tirx.merge_static_smem"
    TIR_USE_ASYNC_COPY = "tirx.use_async_copy"
    TL_DISABLE_BUFFER_INIT_CHECK = "tl.disable_buffer_init_check"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_PRELOWER_SEMANTIC_CHECK = "tl.disable_prelower_semantic_check"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_EMIT_LINE_DIRECTIVES = "tl.emit_line_directives"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_ENABLE_AUTO_SCHEDULE = "tl.enable_auto_schedule"
    TL_ENABLE_AUTO_WARP_SPECIALIZATION = "tl.enable_auto_warp_specialization"
    TL_ENABLE_FP32X2_REDUCTION = "tl.enable_fp32x2_reduction"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_ENABLE_PTXAS_VERBOSE_OUTPUT = "tl.enable_ptxas_verbose_output"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_LAYOUT_COST_MODEL = "tl.layout_cost_model"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"


_SWITCH_OF_KEY = {
    PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: "barriers",
    PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: "bounds_guards",
    PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: "warp_specialization",
    PassConfigKey.TL_DISABLE_TMA_LOWER: "tma_store",
    PassConfigKey.TL_DISABLE_WGMMA: "wgmma",
    PassConfigKey.TL_DISABLE_SHARED_MEMORY_REUSE: "shared_reuse",
}
_FAST_MATH_FLAGS = {"--use_fast_math", "-use_fast_math"}
# nvcc's flags on floating point. They may also stand in a list for `-Xptxas`, or apart from their value.
_FLOAT_FLAG = re.compile(r"(?:^|[ ,=])--?(fmad|ftz|prec-div|prec-sqrt)[ =](true|false)\b")
# nvcc's flags for the preprocessor, in their short and long forms, and Clang's for each.
_SOURCE_FLAGS = {
    **{"-include": "-include", "--pre-include": "-include", "-isystem": "-isystem", "--system-include": "-isystem"},
    **{"-I": "-I", "--include-path": "-I", "-D": "-D", "--define-macro": "-D", "-U": "-U", "--undefine-macro": "-U"},
}
_PRECISE = {"ftz": "false", "prec-div": "true", "prec-sqrt": "true"}


def words(given: str | Iterable[str] | None) -> list[str]:
    """The words in a string or in a list of strings."""
    return " ".join([given] if isinstance(given, str) else given or ()).split()


def _source_flags(flags: list[str]) -> Iterator[str]:
    rest = iter(flags)
    for flag in rest:
        if name := next((name for name in _SOURCE_FLAGS if flag.startswith(name)), None):
            if not (value := flag.removeprefix(name).removeprefix("=") or next(rest, "")):
                raise ValueError(f"the compile flag {flag} needs a value")
            yield from (_SOURCE_FLAGS[name], value)


def options_from(pass_configs: Mapping[Any, Any], compile_flags: str | Iterable[str] | None = None) -> Options:
    configs: dict[PassConfigKey, Any] = {}
    for key, value in pass_configs.items():
        try:
            configs[PassConfigKey(key)] = value
        except ValueError:
            warnings.warn(f"tilec has no pass config {key!r}, so it has no effect", stacklevel=2)

    disabled, enabled = (
        set(words(configs.get(key))) for key in (PassConfigKey.TILEC_DISABLE, PassConfigKey.TILEC_ENABLE)
    )
    for key, state, names in (("disable", "off", disabled), ("enable", "on", enabled)):
        if unknown := names.difference(SWITCHES):
            raise ValueError(
                f"tilec.{key} cannot turn {state} {min(unknown)!r}; it takes {', '.join(sorted(SWITCHES))}"
            )
    flags = words(compile_flags) + words(configs.get(PassConfigKey.TL_DEVICE_COMPILE_FLAGS))
    floats = dict(_FLOAT_FLAG.findall(" ".join(flags)))
    disabled.update(switch for key, switch in _SWITCH_OF_KEY.items() if configs.get(key))
    if floats.get("fmad") == "false" or "-ffp-contract=off" in flags:
        disabled.add("fused_multiply_add")
    if floats.get("ftz") == "true":
        disabled.add("subnormals")
    if both := disabled & enabled:
        raise ValueError(f"the pass configs turn {min(both)!r} both on and off")

    level = configs.get(PassConfigKey.TL_PTXAS_REGISTER_USAGE_LEVEL)
    if level is not None and level not in range(11):
        raise ValueError(f"tl.ptxas_register_usage_level must be from 0 to 10, not {level!r}")

    width = configs.get(PassConfigKey.TL_CONFIG_INDEX_BITWIDTH)
    if width not in (None, 32, 64):
        raise ValueError(f"tl.config_index_bitwidth must be 32 or 64, not {width!r}")

    wants_speed = configs.get(PassConfigKey.TL_ENABLE_FAST_MATH) or not _FAST_MATH_FLAGS.isdisjoint(flags)
    # Fast math is all or nothing, so a demand for any precision turns it off.
    wants_precision = configs.get(PassConfigKey.TL_DISABLE_FAST_MATH) or floats.items() & _PRECISE.items()
    return Options(
        fast_math=bool(wants_speed and not wants_precision),
        disabled=frozenset(disabled),
        assembler_flags=() if level is None else (f"--register-usage-level={int(level)}",),
        wide=width == 64,
        source_flags=tuple(_source_flags(flags)),
    )
