"""Targets and compiler options, as a user spells them."""

import pytest

import tilec
from tilec import PassConfigKey
from tilec.backends.cpu import host
from tilec.backends.nvidia import launcher
from tilec.options import Options
from tilec.runtime.arguments.tensors import Device
from tilec.runtime.devices import choose_target
from tilec.runtime.pass_configs import options_from


@pytest.mark.parametrize("spec", [None, "auto", "cuda", {"kind": "cuda"}])
def test_the_order_in_which_a_target_is_chosen(spec, monkeypatch):
    monkeypatch.delenv("TILEC_TARGET", raising=False)
    monkeypatch.setattr(launcher, "target_of", ["sm_80", "sm_86"].__getitem__)
    monkeypatch.setattr(launcher, "current_device", lambda: None)
    assert choose_target(spec).name == ("cpu" if spec in (None, "auto") and host.is_built() else "sm_90a")
    assert choose_target(spec, simulated=True).name == "sm_90a"
    monkeypatch.setattr(launcher, "current_device", lambda: 0)
    assert choose_target(spec).name == "sm_80"
    assert choose_target(spec, Device(2, 1)).name == "sm_86"
    monkeypatch.setenv("TILEC_TARGET", "sm_89")
    assert choose_target(spec, Device(2, 1)).name == "sm_89"
    assert choose_target("sm_75", Device(2, 1)).name == "sm_75"


def test_an_unknown_target_is_refused():
    with pytest.raises(tilec.CompileError, match="unknown target 'abacus'"):
        choose_target("abacus")


def test_keys_and_their_strings_become_options():
    configs = {
        PassConfigKey.TL_DISABLE_WGMMA: True,
        PassConfigKey.TL_DISABLE_TMA_LOWER: False,
        "tl.enable_fast_math": True,
        "tl.ptxas_register_usage_level": 0,
        "tl.disable_vectorize_256": True,
        "tilec.disable": ["persistence"],
    }
    assert options_from(configs) == Options(True, frozenset({"wgmma", "persistence"}), ("--register-usage-level=0",))


def test_a_switch_that_is_off_by_default_can_be_turned_on():
    assert options_from({}) == Options()
    assert options_from({"tilec.enable": "ping_pong"}).disabled == frozenset()
    with pytest.raises(ValueError, match="cannot turn on 'pong'"):
        options_from({"tilec.enable": "pong"})
    with pytest.raises(ValueError, match="'wgmma' both on and off"):
        options_from({"tilec.enable": "wgmma", "tl.disable_wgmma": True})


def test_the_fast_math_flag_is_honoured():
    assert options_from({}, "-O3 --use_fast_math").fast_math
    assert options_from({"tl.device_compile_flags": ["--use_fast_math"]}).fast_math
    assert not options_from({}, ["-O3"]).fast_math


@pytest.mark.parametrize("flags", ["--fmad=false", "-fmad false", ["-Xptxas=-v,--fmad=false"], "-ffp-contract=off"])
def test_fused_sums_can_be_refused(flags):
    assert options_from({}, flags).disabled - Options().disabled == {"fused_multiply_add"}


def test_a_demand_for_precision_wins_over_fast_math():
    assert not options_from({"tl.disable_fast_math": True}, "--use_fast_math").fast_math
    assert not options_from({"tl.enable_fast_math": True}, "--prec-div=true").fast_math
    assert options_from({"tl.enable_fast_math": True, "tl.disable_fast_math": False}, "--prec-div=false").fast_math


def test_bad_options_are_reported():
    with pytest.raises(ValueError, match="must be 32 or 64, not 16"):
        options_from({"tl.config_index_bitwidth": 16})
    with pytest.warns(UserWarning, match=r"tl\.no_such_key"):
        options_from({"tl.no_such_key": True})
    with pytest.raises(ValueError, match="cannot turn off 'gravity'"):
        options_from({"tilec.disable": ["gravity"]})
    with pytest.raises(ValueError, match="from 0 to 10"):
        options_from({"tl.ptxas_register_usage_level": 11})
