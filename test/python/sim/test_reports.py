"""Each kind of report, beside the nearest program that is right."""

import dataclasses
import re

import numpy as np
import pytest

from sim.launching import kernel, launch, run, tensor_map
from tilec.errors import DeadlockError, MemoryAccessError, RaceError, SimulationError
from tilec.sim import SharedRange

PROLOGUE = "mad.lo.u32 %r1, %t, 4, %smem; mad.wide.u32 %rd1, %t, 4, %data; setp.eq.u32 %p1, %t, 0;"
PROGRAM = "first = statement\nsecond = statement\nmacro()\n"


@pytest.fixture
def simulate(tmp_path):
    """Runs a body in which @1 and @2 begin the lines of a Python program."""
    (tmp_path / "program.py").write_text(PROGRAM)

    def simulate(body, threads=64, declarations="", **options):
        declarations += f'\n.file 1 "{tmp_path}/program.py"'
        body = re.sub(r"@(\d)", r"\n.loc 1 \1 0\n", PROLOGUE + body)
        names = [SharedRange("tile", 0, 512), SharedRange("full", 512, 8)]
        run(body, {"data": np.zeros(64, np.int32)}, declarations, threads=threads, shared=520, names=names, **options)

    return simulate


def assert_report(error, *parts):
    for part in parts:
        assert part in str(error.value)


FIRST, SECOND = "program.py:1: first = statement", "program.py:2: second = statement"
INIT = "@%p1 mbarrier.init.shared.b64 [%smem+512], 1;"
WAIT = "{ WAIT: mbarrier.try_wait.parity.shared.b64 %p2, [%smem+512], 0; @!%p2 bra WAIT; }"
EXPECT = "@%p1 mbarrier.arrive.expect_tx.shared.b64 _, [%smem+512], 256;"
LOAD = "@%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%smem], [%data], 256, [%smem+512];"
STORE = "@%p1 cp.async.bulk.global.shared::cta.bulk_group [%data], [%smem], 256; cp.async.bulk.commit_group;"
BULK_WAIT = "cp.async.bulk.wait_group.read 0;"
FENCE = "fence.proxy.async.shared::cta;"
WRITE, READ = "st.shared.b32 [%r1], %t;", "ld.shared.b32 %r2, [%r1];"
MATRIX = "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [%smem];"
FILL = f"{WRITE} {FENCE} bar.sync 0;"
NEXT_LANE, NEXT_WARP = "xor.b32 %r1, %r1, 4;", "xor.b32 %r1, %r1, 128;"
COPY = "cp.async.ca.shared.global [%r1], [%rd1], 4; cp.async.commit_group;"


# The part in angle brackets is what makes each program right.
@pytest.mark.parametrize(
    ("body", "parts"),
    [
        (
            f"@1 {WRITE} <bar.sync 0;> {NEXT_WARP} @2 {READ}",
            ["'tile' (byte 128)", "write by thread 32", "read by thread 0"],
        ),
        (f"@1 {READ} <bar.sync 0;> {NEXT_WARP} @2 {WRITE}", ["'tile'", "read by thread 32", "write by thread 0"]),
        (f"@1 {WRITE} <bar.sync 0;> {NEXT_WARP} @2 {WRITE}", ["write by thread 32", "write by thread 0"]),
        (f"@1 {WRITE} <bar.warp.sync -1;> {NEXT_LANE} @2 {READ}", ["write by thread 1", "read by thread 0"]),
        (f"@1 {WRITE} bar.warp.sync -1; <bar.sync 0;> {NEXT_WARP} @2 {READ}", ["write by thread 32"]),
        (
            "@1 ld.shared.b32 %r2, [%smem]; <bar.sync 0;> @2 @%p1 st.shared.u8 [%smem+3], 1;",
            ["(byte 3)", "read by thread 1"],
        ),
        (f"@1 {WRITE} <bar.sync 0;> @2 red.shared.add.u32 [%smem], 1;", ["atomic write by thread 1"]),
        (f"@1 red.shared.add.u32 [%smem], 1; <bar.sync 0;> @2 {READ}", ["atomic write by thread 1"]),
        (f"@1 {COPY} <cp.async.wait_group 0;> @2 {READ}", ["asynchronous write by thread 0", "'tile'"]),
        (f"@1 {COPY} <cp.async.commit_group;> cp.async.wait_group 1; bar.sync 0; @2 {READ}", ["owns"]),
        (f"@1 {COPY} bar.sync 0; cp.async.wait_all; <bar.sync 0;> {NEXT_LANE} @2 {READ}", ["owns"]),
        (f"{INIT} bar.sync 0; {EXPECT} @1 {LOAD} <{WAIT}> bar.sync 0; @2 {READ}", ["asynchronous write by thread 0"]),
        (f"{INIT} bar.sync 0; @1 {READ} {FENCE} <bar.sync 0;> {EXPECT} @2 {LOAD} {WAIT}", ["read by thread 1"]),
        (f"{INIT} bar.sync 0; @1 {READ} <{FENCE}> bar.sync 0; {EXPECT} @2 {LOAD} {WAIT}", ["between the read"]),
        (f"{INIT} bar.sync 0; @1 {MATRIX} <{FENCE}> bar.sync 0; {EXPECT} @2 {LOAD} {WAIT}", ["between the read"]),
        (
            f"@1 {INIT} <bar.sync 0;> @2 {EXPECT.replace('%p1', '!%p1').replace('arrive.', '').replace('_, ', '')}",
            ["'full'", "initialization"],
        ),
        (f"@1 {WRITE} <{FENCE}> bar.sync 0; @2 {STORE} {BULK_WAIT}", ["proxy fence", "'tile'"]),
        (f"@1 {WRITE} bar.sync 0; <{FENCE}> @2 {STORE} {BULK_WAIT}", ["proxy fence"]),
        (f"@1 {WRITE} {FENCE} <bar.sync 0;> @2 {STORE} {BULK_WAIT}", ["no barrier"]),
        (f"{INIT} @1 {WRITE} <{FENCE}> bar.sync 0; {EXPECT} @2 {LOAD} {WAIT}", ["proxy fence"]),
        (f"{FILL} @1 {STORE} <{BULK_WAIT}> bar.sync 0; @2 {WRITE} {BULK_WAIT}", ["asynchronous read by thread 0"]),
        (
            f"{FILL} @1 {STORE} {BULK_WAIT} <cp.async.bulk.wait_group 0;> bar.sync 0; @2 ld.global.b32 %r2, [%rd1];",
            ["'data'"],
        ),
    ],
)
def test_race(simulate, body, parts):
    simulate(re.sub("[<>]", "", body))
    with pytest.raises(RaceError) as error:
        simulate(re.sub("<.*>", "", body))
    assert_report(error, FIRST, SECOND, "block (0, 0, 0)", *parts)
    simulate(re.sub("<.*>", "", body), checks=False)


@pytest.mark.parametrize(
    "body",
    [
        "st.shared.b32 [%smem], 7; ld.shared.b32 %r2, [%smem]; st.shared.b32 [%smem], 7;",
        "@%p1 st.shared.b32 [%smem], 7; @!%p1 st.shared.u8 [%smem], 7; @%p1 ld.shared.b32 %r2, [%smem];",
        "add.u32 %r3, %smem, %t; st.shared.u8 [%r3], %t; ld.shared.u8 %r2, [%r3]; st.shared.u8 [%r3], 1;",
        f"{WRITE} setp.ge.u32 %p2, %t, 32; @%p2 exit; bar.sync 0; {NEXT_WARP} {READ}",
    ],
    ids=["equal values", "equal bytes", "neighbouring bytes", "exited writers"],
)
def test_no_race(simulate, body):
    simulate(body)


def test_race_within_one_instruction(simulate):
    with pytest.raises(RaceError) as error:
        simulate("@1 st.global.b32 [%data+8], %t;")
    assert_report(error, FIRST, "'data' (byte 8)", "thread 0", "thread 63")


def test_race_between_blocks(simulate):
    simulate("st.global.b32 [%rd1], %t;", grid=2)
    with pytest.raises(RaceError) as error:
        simulate("@1 st.global.b32 [%rd1], %block;", grid=2)
    assert_report(error, FIRST, "'data'", "block (0, 0, 0)", "block (1, 0, 0)")


@pytest.mark.parametrize(
    ("send", "receive", "is_right"),
    [
        ("st.release.gpu", "ld.acquire.gpu.global.b32 %r2, [%data];", True),
        ("fence.acq_rel.gpu; st.relaxed.gpu", "ld.relaxed.gpu.global.b32 %r2, [%data]; fence.acq_rel.gpu;", True),
        ("st.relaxed.gpu", "ld.acquire.gpu.global.b32 %r2, [%data];", False),
        ("st.release.gpu", "ld.relaxed.gpu.global.b32 %r2, [%data];", False),
        ("membar.cta; st.relaxed.gpu", "ld.acquire.gpu.global.b32 %r2, [%data];", False),
    ],
)
def test_flag_passing(simulate, send, receive, is_right):
    body = f"""setp.eq.u32 %p2, %block, 0; @%p2 bra SPIN;
        st.global.b32 [%data+4], 5; {send}.global.b32 [%data], 1; ret;
        SPIN: {receive} setp.eq.u32 %p3, %r2, 0; @%p3 bra SPIN; ld.global.b32 %r3, [%data+4];"""
    if is_right:
        simulate(body, threads=1, grid=2)
    else:
        with pytest.raises(RaceError, match=r"'data' \(byte 4\)"):
            simulate(body, threads=1, grid=2)


def test_race_through_two_names_for_one_array():
    array = np.zeros(33, np.int32)
    body = """mad.wide.u32 %rd1, %t, 4, %a; ld.global.b32 %r1, [%rd1];
        mad.wide.u32 %rd2, %t, 4, %b; st.global.b32 [%rd2], 1;"""
    run(body, {"a": array, "b": array[:]})
    with pytest.raises(RaceError, match=r"'a' \(byte 4\) or 'b' \(byte 0\)"):
        run(body, {"a": array[:-1], "b": array[1:]})


@pytest.mark.parametrize(
    ("body", "parts"),
    [
        ("@1 bar.sync 1, 96;", ["threads 0-63", "barrier 1", "64 of 96 threads"]),
        ("setp.lt.u32 %p2, %t, 32; @1 @%p2 bar.sync 1; @2 bar.sync 2;", ["threads 0-31", "threads 32-63", SECOND]),
        (f"{INIT} bar.sync 0; {EXPECT} @1 {WAIT}", ["'full'", "1 of 1 arrivals and 0 of 256 bytes", "threads 0-63"]),
        (
            "@1 SPIN: ld.volatile.global.b32 %r2, [%data]; setp.eq.u32 %p2, %r2, 0; @%p2 bra SPIN;",
            ["'data'", "stays 0"],
        ),
        ("@1 SPIN: ld.global.b32 %r2, [%data]; setp.eq.u32 %p2, %r2, 0; @%p2 bra SPIN;", ["never ends"]),
        ("@1 @%p1 shfl.sync.idx.b32 %r2, %t, 0, 31, -1; @2 bar.sync 0;", ["thread 0 of", "rest of the warp"]),
        pytest.param(
            "@1 SPIN: add.u32 %r3, %r3, 1; ld.volatile.b32 %r2, [%data]; setp.eq.u32 %p2, %r2, 0; @%p2 bra SPIN;",
            ["'data'"],
            marks=pytest.mark.full,
        ),
    ],
)
def test_deadlock(simulate, body, parts):
    with pytest.raises(DeadlockError) as error:
        simulate(body)
    assert_report(error, FIRST, "block (0, 0, 0)", *parts)


def test_register_pool(simulate):
    body = """setp.lt.u32 %p2, %t, 256; @!%p2 bra GIVE;
        @1 setmaxnreg.inc.sync.aligned.u32 {}; ret; GIVE: setmaxnreg.dec.sync.aligned.u32 40;"""
    options = {"threads": 384, "directives": ".reqntid 384 .minnctapersm 1"}
    simulate(body.format(232), **options)
    with pytest.raises(DeadlockError) as error:
        simulate(body.format(240), **options)
    assert_report(error, FIRST, "threads 128-255", "240 registers")
    with pytest.raises(SimulationError, match="from 168 to 160"):
        simulate(body.format(160), **options)


@pytest.mark.parametrize(
    ("body", "parts"),
    [
        ("ld.global.b32 %r2, [%rd1+4];", ["out-of-bounds", "byte 256 of 'data', which has 256 bytes", "thread 63"]),
        ("st.global.b32 [%rd1+-4], 1;", ["byte -4 of 'data'", "thread 0"]),
        ("ld.shared.b32 %r2, [%r1+300];", ["out-of-bounds", "shared memory", "thread 55"]),
        ("ld.shared.v2.b32 {%r2, %r3}, [%r1];", ["misaligned", "'tile' (byte 4)", "multiple of 8", "thread 1"]),
        (".local .b32 spill; st.local.b32 [spill+4], 1;", ["byte 4 of 'spill'"]),
        (STORE.replace("[%smem]", "[%smem+8]"), ["misaligned", "'tile' (byte 8)", "thread 0"]),
        (f"{INIT} @%p1 st.shared.b32 [%smem+512], 0; {EXPECT}", ["'full'", "overwritten"]),
    ],
)
def test_bad_access(simulate, body, parts):
    with pytest.raises(MemoryAccessError) as error:
        simulate("@1 " + body)
    assert_report(error, FIRST, "block (0, 0, 0)", *parts)


def test_shared_memory_of_a_block_that_has_exited(simulate):
    body = """setp.eq.u32 %p2, %block, 0; @%p2 exit;
        mapa.shared::cluster.u32 %r2, %r1, 0; @1 st.shared::cluster.b32 [%r2], 1;"""
    with pytest.raises(MemoryAccessError) as error:
        simulate(body, grid=2, cluster=2)
    assert_report(error, FIRST, "block (0, 0, 0) has exited", "block (1, 0, 0)")


def test_a_read_only_array_may_only_be_read():
    data = np.zeros(1, np.int32)
    data.flags.writeable = False
    run("ld.global.b32 %r1, [%data];", {"data": data})
    with pytest.raises(MemoryAccessError, match=r"'data' .* is read-only"):
        run("st.global.b32 [%data], 1;", {"data": data})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"global_strides": (136,)}, "strides"),
        ({"box_dim": (4, 8)}, "8 bytes"),
        ({"box_dim": (64, 257)}, "1 to 256"),
        ({"swizzle": 2}, "swizzle of 64"),
        ({"data_type": 1, "oob_fill": 1}, "NaN"),
    ],
)
def test_a_tensor_map_that_the_driver_would_reject(change, message):
    valid = tensor_map(np.zeros((8, 64), np.float16), (8, 64))
    run("", {"tiles": valid})
    with pytest.raises(MemoryAccessError, match=f"tiles_param: .*{message}"):
        run("", {"tiles": dataclasses.replace(valid, **change)})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r2;", "the instruction is not modelled"),
        ("add.fast.s32 %r2, %t, 1;", ".fast is not modelled"),
        ("add.s64 %r2, %rd1, 1;", "%r2 does not fit"),
        ("mov.b32 %r2, %nothing;", "%nothing is not declared"),
        ("setp.eq.u32 %p2, %t, 9; @%p2 trap;", "thread 9"),
    ],
)
def test_error(simulate, body, message):
    with pytest.raises(SimulationError) as error:
        simulate("@1 " + body)
    assert_report(error, FIRST, message)


def test_a_failed_assertion(simulate):
    declarations = f""".extern .func __assertfail
        (.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);
        .global .b8 text[] = {{{", ".join(map(str, b"n > 0"))}, 0}};"""
    body = """@1 { .param .b64 a; .param .b32 c; mov.u64 %rd2, text; st.param.b64 [a], %rd2; st.param.b32 [c], 7;
        call.uni __assertfail, (a, a, c, a, a); }"""
    with pytest.raises(SimulationError) as error:
        simulate(body, declarations=declarations)
    assert_report(error, FIRST, "7: assertion failed: n > 0")


def test_inlined_lines_name_their_callers(simulate):
    with pytest.raises(SimulationError, match=r"program.py:1: first.*\n +called from .*program.py:3: macro\(\)"):
        simulate("@3 .loc 1 1 0, function_name name, inlined_at 1 3 0\ntrap;")


def test_without_source_lines_the_ptx_line_is_given():
    ptx = kernel("trap;", {})
    with pytest.raises(SimulationError, match=f"PTX line {ptx.splitlines().index('trap;') + 1}: trap"):
        launch(ptx, "test", {})


def test_a_wait_that_two_phases_overtake(simulate):
    arrive = "mbarrier.arrive.shared.b64 _, [%smem+512];"
    body = f"{INIT} bar.sync 0; setp.eq.u32 %p3, %t, 32; @%p3 bra SIGNAL; @!%p1 bra END; {WAIT} bra END; SIGNAL:"
    simulate(f"{body} {arrive} END:")
    with pytest.raises(DeadlockError, match="nothing kept the next from ending"):
        simulate(f"{body} {arrive} {arrive} END:")
    simulate(f"{body} {arrive} {arrive} END:", checks=False)


def test_a_register_that_starts_a_loop_undefined(simulate):
    loop = """mov.u32 %r2, 0;
    again: @1 mov.u32 %r4, %r3; @2 mul.lo.u32 %r3, %r2, 3; setp.ne.u32 %p2, %r2, 0; @%p2 st.global.u32 [%rd1], %r4;
    add.u32 %r2, %r2, 1; setp.lt.u32 %p3, %r2, 4; @%p3 bra again;"""
    with pytest.raises(SimulationError, match=r"(?s)%r3 starts a loop undefined.*first = statement"):
        simulate(loop)
    simulate("mov.u32 %r3, 0;" + loop)


def test_a_store_of_the_low_bits_of_a_float(simulate):
    body = "add.f32 %r2, %r1, %r1; and.b32 %r3, %r2, 255; @1 st.global.b8 [%rd1], {};"
    with pytest.raises(SimulationError, match=r"(?s)%r2 holds a float.*first = statement"):
        simulate(body.format("%r2"))
    simulate(body.format("%r3"))
