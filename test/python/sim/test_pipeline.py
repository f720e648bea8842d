"""A warp-specialized GEMM: one elected thread feeds a ring of stages, and two warpgroups consume it."""

import numpy as np
import pytest

from sim.launching import poisoned, run, tensor_map
from tilec.errors import DeadlockError, RaceError
from tilec.sim import SharedRange

STAGE = 32768
FULL, EMPTY = 2 * STAGE, 2 * STAGE + 16
NAMES = [SharedRange("stages", 0, FULL), SharedRange("full", FULL, 16), SharedRange("empty", EMPTY, 16)]
ACCUMULATOR = "{" + ", ".join(f"%r{64 + i}" for i in range(64)) + "}"
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
RING = f"""and.b32 %r2, %r1, 1; bfe.u32 %r3, %r1, 1, 1;
    mad.lo.u32 %r4, %r2, {STAGE}, %smem; mad.lo.u32 %r5, %r2, 8, %smem;"""
PRODUCT = f"""wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {ACCUMULATOR}, %rd2, %rd3, %p4, 1, 1, 0, 0;
    add.u64 %rd2, %rd2, 2; add.u64 %rd3, %rd3, 2; mov.pred %p4, 1;"""


def gemm_body(n, k):
    stores = "\n".join(
        f"st.global.v2.b32 [%rd4+{4 * (i // 2 % 2 * 8 * n + i // 4 * 8)}], {{%r{64 + i}, %r{65 + i}}};"
        for i in range(0, 64, 2)
    )
    return f"""
    setp.lt.u32 %p1, %t, 2; mad.lo.u32 %r5, %t, 8, %smem;
    @%p1 mbarrier.init.shared.b64 [%r5+{FULL}], 1; @%p1 mbarrier.init.shared.b64 [%r5+{EMPTY}], 8; bar.sync 0;
    shl.b32 %r10, %block, 7; mov.u32 %r11, %ctaid.y; shl.b32 %r11, %r11, 7; mov.b32 %r1, 0;
    shr.u32 %r12, %t, 5; shfl.sync.idx.b32 %r12, %r12, 0, 31, -1; elect.sync _|%p5, -1;
    setp.lt.u32 %p1, %r12, 8; @%p1 bra CONSUMER;
    setmaxnreg.dec.sync.aligned.u32 40; setp.eq.and.u32 %p1, %r12, 8, %p5; @!%p1 ret;
    PRODUCE: {RING} xor.b32 %r3, %r3, 1; shl.b32 %r6, %r1, 6;
    FREE: mbarrier.try_wait.parity.shared.b64 %p2, [%r5+{EMPTY}], %r3; @!%p2 bra FREE;
    mbarrier.arrive.expect_tx.shared.b64 _, [%r5+{FULL}], {STAGE};
    {LOAD} [%r4], [%a, {{%r6, %r10}}], [%r5+{FULL}]; {LOAD} [%r4+16384], [%b, {{%r6, %r11}}], [%r5+{FULL}];
    add.u32 %r1, %r1, 1; setp.lt.u32 %p3, %r1, {k // 64}; @%p3 bra PRODUCE; ret;
    CONSUMER: setmaxnreg.inc.sync.aligned.u32 232; mov.pred %p4, 0; shr.u32 %r13, %r12, 2;
    CONSUME: {RING}
    FILLED: mbarrier.try_wait.parity.shared.b64 %p2, [%r5+{FULL}], %r3; @!%p2 bra FILLED;
    bfe.u32 %r7, %r4, 4, 14; cvt.u64.u32 %rd1, %r7; or.b64 %rd1, %rd1, 0x4000004000010000;
    mad.wide.u32 %rd2, %r13, 512, %rd1; add.u64 %rd3, %rd1, 1024;
    wgmma.fence.sync.aligned; {4 * PRODUCT} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    bar.warp.sync -1; @%p5 mbarrier.arrive.shared.b64 _, [%r5+{EMPTY}];
    add.u32 %r1, %r1, 1; setp.lt.u32 %p3, %r1, {k // 64}; @%p3 bra CONSUME;
    bfe.u32 %r14, %t, 2, 3; mad.lo.u32 %r14, %r12, 16, %r14; add.u32 %r14, %r14, %r10;
    and.b32 %r15, %t, 3; mad.lo.u32 %r15, %r15, 2, %r11; mad.lo.u32 %r14, %r14, {n}, %r15;
    mad.wide.u32 %rd4, %r14, 4, %c; {stores}"""


def run_gemm(m, n, k, old="", new=""):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, k)).astype(np.float16) for rows in (m, n))
    c, body = poisoned((m, n), np.float32), gemm_body(n, k)
    assert old in body
    run(
        body.replace(old, new),
        {"a": tensor_map(a, (128, 64), swizzle=3), "b": tensor_map(b, (128, 64), swizzle=3), "c": c},
        directives=".reqntid 384 .minnctapersm 1",
        grid=(m // 128, n // 128),
        threads=384,
        shared=EMPTY + 16,
        memory={"a": a, "b": b},
        names=NAMES,
    )
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert (np.abs(c - a @ b.T) <= 2**-20 * (np.abs(a) @ np.abs(b).T)).all()


def test_gemm():
    run_gemm(256, 256, 448)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("bar.sync 0;", "", RaceError, "'full'|'empty'"),
        ("@!%p2 bra FREE;", "", RaceError, "'stages'"),
        (f"mbarrier.try_wait.parity.shared.b64 %p2, [%r5+{FULL}], %r3;", "mov.pred %p2, 1;", RaceError, "'stages'"),
        ("xor.b32 %r3, %r3, 1;", "", DeadlockError, "(?s)'empty'.*0 of 8 arrivals"),
        ("wgmma.wait_group.sync.aligned 0;", "wgmma.wait_group.sync.aligned 1;", RaceError, "'stages'"),
        (f"{EMPTY}], 8;", f"{EMPTY}], 9;", DeadlockError, "8 of 9 arrivals"),
    ],
)
def test_broken_protocol(old, new, error, message):
    with pytest.raises(error, match=message):
        run_gemm(128, 128, 448, old, new)
