"""Timelines. The simulator shows which records a kernel writes; its clocks only move forward, and mean nothing.

The reports are tested on records that are made here, and time itself only on a GPU.
"""

import contextlib
import json
import re
from collections import Counter

import numpy as np
import pytest
import torch

import harness
import tilec
import tilec.language as T
from attention import attention
from gemm import matmul
from harness import assert_equal, random
from tilec.errors import SourceLine
from tilec.profiler.timeline import recording as recording_module
from tilec.profiler.timeline.recording import Recording, instrumented
from tilec.profiler.timeline.timeline import Timeline
from tilec.profiler.timeline.tracks import decode
from tilec.transforms.timeline.activities import Activity
from tilec.transforms.timeline.record_clocks import END, PASSED, START, Legend, Site
from tilec.transforms.timeline.recorders import Recorder

FULL = pytest.mark.full
UPKEEP = "scalar code, signals and probes"


def simulated(kernel, *arguments, every=1, records=255):
    """The result, and the launches as the simulator records them."""
    recording = Recording(kernel, every, records)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEC_SIMULATE", "1")
        return recording(*arguments), recording.launches()


def counts(track):
    """Of each activity, with the start of its lines' text."""
    spans = (span.activity for span in track.spans())
    return Counter((each.text, *(line.text[:8] for line in each.lines)) for each in spans)


def multiplications(launch):
    return sum(track.gemms[:, 1].sum() for track in launch.tracks)


def assert_filled(track):
    """Outside regions, each cycle belongs to one span."""
    spans = [span for span in track.spans() if span.activity.kind != "region"]
    edges = sorted((span.start, span.end) for span in spans)
    assert [start for start, _ in edges] == [track.start, *(end for _, end in edges[:-1])]
    assert edges[-1][1] == track.end
    assert not track.is_cut


def product(target, M=128, N=128, K=320, **tiling):
    tiling = {"block_M": 64, "block_N": 64, "stages": 2, "threads": 128} | tiling
    program = matmul.get_tir(M=M, N=N, K=K, **tiling)
    configs = {"tilec.disable": ["split_k", "fitted_rings"]}
    return (
        tilec.compile(program, target=target, pass_configs=configs),
        random((M, K), "float16"),
        random((K, N), "float16"),
    )


def test_each_role_of_a_gemm_records_every_wait_with_its_cause_and_stage():
    kernel, A, B = product("sm_90a")
    result, (launch,) = simulated(kernel, A, B)
    torch.testing.assert_close(result.float(), A.float() @ B.float(), rtol=2**-9, atol=2**-7)
    assert [(track.block, track.recorder.role) for track in launch.tracks] == [
        (block, role) for block in range(3) for role in ("consumers", "producer")
    ]
    # The simulator has three blocks for the four tiles, each of five trips.
    for track, trips in zip(launch.tracks, (10, 10, 5, 5, 5, 5)):
        assert_filled(track)
        staged = [span for span in track.spans() if span.stage is not None]
        assert [span.stage for span in staged] == [n % 2 for n in range(trips)]
        causes = {(span.activity.text, *(line.text[:8] for line in span.activity.lines)) for span in staged}
        if track.recorder.role == "producer":
            # A ring starts with its stages free, and a test that passes at once is no wait.
            assert [span.activity.kind for span in staged[:2]] == ["upkeep"] * 2
            assert causes - {(UPKEEP,)} == {("a free stage of A_tile and B_tile, last used", "T.gemm(A")}
        else:
            assert causes - {(UPKEEP,)} == {("the load of A_tile and B_tile", "T.copy(A", "T.copy(B")}
            assert counts(track)["issuing the gemm", "T.gemm(A"] == trips
            # The loop's own line has no work.
            assert not any("for k in" in each for each in counts(track))
    assert multiplications(launch) == 128 * 128 * 320


@pytest.mark.parametrize("target", ["sm_90a", *(pytest.param(each, marks=FULL) for each in ("sm_80", "sm_100a"))])
def test_a_sample_of_the_trips_is_timed_and_all_gemms_count(target):
    rows, trips = 64 << (target == "sm_100a"), 35
    kernel, A, B = product(target, rows, 128, 16 * trips, block_M=rows, block_K=16)
    result, (launch,) = simulated(kernel, A, B, every=2)
    assert_equal(result, kernel.simulate(A, B))
    assert multiplications(launch) == rows * 128 * 16 * trips
    for track in launch.tracks:
        assert_filled(track)
        if len(track.gemms):
            kinds = Counter(span.activity.kind for span in track.spans())
            assert 16 <= kinds["multiply"] <= 20 and kinds["untimed"] >= 2
    for shares in launch.shares.values():
        assert sum(shares.values()) == pytest.approx(1)
        assert "untimed" not in {each.kind for each in shares}


@FULL
def test_untimed_trips_count_the_gemms_that_they_run():
    @T.prim_func
    def some(A: T.Tensor((32, 640), T.float16), C: T.Tensor((32, 32), T.float32), first: T.int32, limit: T.int32):
        with T.Kernel(1, threads=32):
            a, acc = T.alloc_shared((32, 16), T.float16), T.alloc_fragment((32, 32), T.float32)
            T.clear(acc)
            for k in T.serial(first, limit, 16):
                T.copy(A[0, k], a)
                if k % 48 == 0:
                    T.gemm(a, a, acc, transpose_B=True)
            T.copy(acc, C)

    kernel, A = tilec.compile(some, 1, target="sm_80"), random((32, 640), "float16")
    for first, limit in ((32, 630), (48, 49), (64, 0)):
        result, (launch,) = simulated(kernel, A, first, limit, every=2)
        assert_equal(result, kernel.simulate(A, first, limit))
        assert multiplications(launch) == 32 * 32 * 16 * sum(k % 48 == 0 for k in range(first, limit, 16))
    assert ("their own load of a", "T.copy(A") in counts(simulated(kernel, A, 0, 64)[1][0].tracks[0])


@FULL
@pytest.mark.parametrize("more_registers", [0, 8])
def test_attention_is_sampled_with_its_gemms_in_flight(more_registers, monkeypatch):
    monkeypatch.setattr(recording_module, "_MORE_REGISTERS", (more_registers,))
    Q, K, V = random((1, 128, 1, 64), "bfloat16"), *random((2, 1, 32 * 19, 1, 64), "bfloat16")
    kernel = tilec.compile(attention.get_tir(Q, K, V, True, block_N=32), target="sm_90a")
    result, (launch,) = simulated(kernel, Q, K, V, every=2)
    assert_equal(result, kernel.simulate(Q, K, V))
    assert multiplications(launch) == 2 * 128 * 64 * 32 * 19
    # A producer that is short of registers times all of its trips.
    sampled = [track for track in launch.tracks if any(span.activity.kind == "untimed" for span in track.spans())]
    assert [track.recorder.role for track in sampled] == ["consumers"] * 2 + ["producer"] * (not more_registers)
    assert "their turn at the matrix unit" in [each.text for each in launch.shares["consumers"]]


def test_a_large_grid_records_blocks_from_all_over_it(monkeypatch):
    @T.prim_func
    def copy(A: T.Tensor((12, 32), T.float32), B: T.Tensor((12, 32), T.float32)):
        with T.Kernel(12, threads=32) as block:
            T.copy(A[block, :], B[block, :])

    monkeypatch.setattr(recording_module, "_MOST_TRACKS", 4)
    result, (launch,) = simulated(tilec.compile(copy, 1, target="sm_80"), A := random((12, 32)))
    assert_equal(result, A)
    assert (launch.blocks, [track.block for track in launch.tracks]) == (12, [0, 5, 10])


@pytest.mark.parametrize("every", [0, 3, 2.0, 4096])
def test_a_bad_sample_is_refused(every):
    with pytest.raises(ValueError, match="every must be a power of two"):
        staged_sums(T.region).timeline(random((3, 4, 64)), every=every)


@FULL
@pytest.mark.parametrize(
    ("target", "tiling", "roles"),
    [
        ("sm_80", {"threads": 256}, {"threads"}),
        ("sm_90a", {"block_M": 128, "threads": 256}, {"consumers", "producer"}),
        ("sm_90a", {"K": 324}, {"consumers", "producer"}),
        ("sm_100a", {"block_M": 128}, {"consumers", "producer", "issuer"}),
    ],
)
def test_every_schedule_records_its_gemms_and_loads(target, tiling, roles):
    kernel, A, B = product(target, **tiling)
    result, (launch,) = simulated(kernel, A, B)
    assert_equal(result, kernel.simulate(A, B))
    assert {track.recorder.role for track in launch.tracks} == roles
    for track in launch.tracks:
        assert_filled(track)
    assert multiplications(launch) == 128 * 128 * -(-A.shape[1] // 64) * 64
    loads = {line.text[:8] for shares in launch.shares.values() for a in shares if a.kind == "load" for line in a.lines}
    assert loads == {"T.copy(A", "T.copy(B"}


@FULL
def test_both_teams_of_a_ping_pong_record():
    M = T.dynamic("M")

    @T.prim_func
    def gemm(A: T.Tensor((M, 128), T.float16), B: T.Tensor((128, 64), T.float16), C: T.Tensor((M, 64), T.float32)):
        with T.Kernel(T.ceildiv(M, 64), threads=128) as block:
            a, b = T.alloc_shared((64, 64), T.float16), T.alloc_shared((64, 64), T.float16)
            acc = T.alloc_fragment((64, 64), T.float32)
            T.clear(acc)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[block * 64, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.gemm(a, b, acc)
            T.copy(acc, C[block * 64, 0])

    kernel = tilec.compile(gemm, -1, target="sm_90a", pass_configs={"tilec.disable": ["multicast"]})
    A, B = random((9 * 64, 128), "float16"), random((128, 64), "float16")
    result, (launch,) = simulated(kernel, A, B)
    torch.testing.assert_close(result, A.float() @ B.float(), rtol=1e-4, atol=1e-4)
    gemms = [(each.recorder.team, len(each.gemms)) for each in launch.tracks if each.recorder.role == "consumers"]
    assert gemms == [(0, 4), (1, 2)] * 3
    assert "their turn at the matrix unit" in [each.text for each in launch.shares["consumers"]]


def staged_sums(region):
    @T.prim_func
    def sums(A: T.Tensor((3, 4, 64), T.float32), B: T.Tensor((3, 64), T.float32), C: T.Tensor((64,), T.float32)):
        with T.Kernel(3, threads=64) as block:
            tile, total = T.alloc_shared((64,), T.float32), T.alloc_fragment((64,), T.float32)
            T.clear(total)
            with region("all trips"):
                for k in T.serial(block + 2):
                    T.copy(A[block, k, :], tile)
                    with region("sum"):
                        for i in T.Parallel(64):
                            total[i] += tile[63 - i]
            T.copy(total, B[block, :])
        with T.Kernel(1, threads=48):
            T.copy(B[0, :], C)

    return tilec.compile(sums, [1, 2], target="sm_80")


def test_regions_are_recorded_and_change_no_code():
    kernel, A = staged_sums(T.region), random((3, 4, 64))
    assert kernel.asm["ptx"] == staged_sums(contextlib.nullcontext).asm["ptx"]
    (B, C), (first, second) = simulated(kernel, A)
    torch.testing.assert_close(B, torch.stack([A[n, : n + 2].sum(0).flip(0) for n in range(3)]))
    assert_equal(C, B[0])
    for track in first.tracks:
        assert_filled(track)
        outer, *inner = (span for span in track.spans() if span.activity.kind == "region")
        assert [span.activity.text for span in (outer, *inner)] == ["all trips", *["sum"] * (track.block + 2)]
        assert all(outer.start < span.start < span.end < outer.end for span in inner)
    ((only,),) = (track.spans() for track in second.tracks)
    assert [line.text for line in only.activity.lines] == ["T.copy(B[0, :], C)"]

    # A full track stops, and leaves its neighbour alone.
    _, (short, _) = simulated(kernel, A, records=3)
    assert [(track.block, track.is_cut) for track in short.tracks] == [(0, True), (1, True), (2, True)]
    assert "3 tracks filled their 3 records" in short.notes[0]


def test_a_region_cannot_be_in_a_parallel_loop():
    with pytest.raises(tilec.CompileError, match=r"cannot be inside T\.Parallel"):

        @T.prim_func
        def program(A: T.Tensor((32,), T.float32)):
            with T.Kernel(1, threads=32):
                for i in T.Parallel(32):
                    with T.region("each"):
                        A[i] = 0


def test_the_simulator_gives_no_timeline(monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    with pytest.raises(tilec.DriverError, match="needs a GPU"):
        staged_sums(T.region).timeline(random((3, 4, 64)))


_HEADS = {"batch": 4, "q_len": 4096, "kv_len": 4096, "heads": 16, "kv_heads": 16}


@FULL
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (matmul, {"M": 8192, "N": 8192, "K": 8192}),
        (matmul, {"M": 4096, "N": 4096, "K": 4096, "block_N": 128}),
        (attention, _HEADS | {"dim": 128}),
        (attention, _HEADS | {"dim": 128, "causal": True}),
        (attention, _HEADS | {"dim": 64, "block_M": 192, "threads": 384}),
        (attention, _HEADS | {"dim": 256, "block_N": 80}),
    ],
)
def test_recording_neither_spills_nor_serializes_on_hopper(function, options):
    kernel = tilec.compile(function.get_tir(**options), target="sm_90a", pass_configs=function.settings.pass_configs)
    recording, _ = instrumented(kernel.binary, kernel.target)
    ((resources,), (launch,)) = recording.resources.values(), recording.launches
    assert (resources.local_bytes, resources.serializes_gemms) == (0, False)
    assert (launch.shared_bytes, launch.threads) == (
        kernel.binary.launches[0].shared_bytes,
        kernel.binary.launches[0].threads,
    )
    # Every kernel reads the clock once, as it waits for the previous launch.
    assert recording.asm["ptx"].count("%clock") > 1 == kernel.asm["ptx"].count("%clock")


@FULL
def test_an_epilogue_that_probes_would_spill_is_timed_as_one_piece():
    @T.prim_func
    def layer(
        X: T.Tensor((8192, 2048), T.bfloat16),
        bias: T.Tensor((8192,), T.bfloat16),
        Y: T.Tensor((8192, 8192), T.bfloat16),
    ):
        with T.Kernel(64, 64, threads=128) as (bx, by):
            x, w = T.alloc_shared((128, 64), T.bfloat16), T.alloc_shared((128, 64), T.bfloat16)
            acc = T.alloc_fragment((128, 128), T.float32)
            T.clear(acc)
            for k in T.Pipelined(32, num_stages=6):
                T.copy(X[by * 128, k * 64], x)
                T.copy(X[bx * 128, k * 64], w)
                T.gemm(x, w, acc, transpose_B=True)
            with T.region("GELU"):
                for i, j in T.Parallel(128, 128):
                    y = acc[i, j] + bias[bx * 128 + j]
                    acc[i, j] = 0.5 * y * (1 + T.tanh(0.79788456 * (y + 0.044715 * y * y * y)))
            T.copy(acc, Y[by * 128, bx * 128])

    kernel = tilec.compile(layer, -1, target="sm_90a")
    recording, (legend,) = instrumented(kernel.binary, kernel.target)
    assert legend.is_coarse and recording.resources[legend.entry].spilled_bytes == 0
    kinds = {each.kind for site in legend.sites for each in site.activities}
    assert kinds >= {"load", "multiply"} and not kinds & {"region", "store"}


def made_up(clock=0, trips=10):
    """Each trip of 1000 cycles waits 310 for a load and 90 to issue a gemm, then works, at 2 GHz."""

    def at(*numbers):
        return tuple(SourceLine("/kernel.py", number) for number in numbers)

    load, gemm = Activity("load", "the load", at(24)), Activity("multiply", "issuing the gemm", at(26))
    sites = [Site(), Site(), Site(), Site((load, gemm), (True, False), 800 * 2048, (), at(27, 28, 40))]
    sites += [Site((Activity("region", "softmax", at(27, 28)),), (False,))]
    sites += [Site((Activity("slot", "a free stage of A, last used", at(26)),), (True,))]
    recorders = [Recorder("consumers", range(128), 0), Recorder("producer", range(128, 256), 0)]
    legend = Legend("made_up", recorders, sites, {})
    words = np.zeros((4, 3 + 2 * trips, 4), np.int64)
    for number, track in enumerate(words):
        # Each block has a multiprocessor, whose clock is its own.
        start, place = clock + 77_777 * (number // 2), 5 + number // 2
        records = [(START, place, 100, start)]
        for trip, now in enumerate(range(start, start + 1000 * trips, 1000)):
            consumed = [(3 | trip % 3 << 16, now, now + 310, now + 400), (4, now + 450, now + 950, now + 950)]
            records += [(5 | trip % 3 << 16, now, now + 980, now + 980)] if number % 2 else consumed
        records += [(END, place, 100 + 500 * trips, start + 1000 * trips)]
        track[1 : len(records) + 1] = records
    return Timeline([decode(legend, words.astype(np.uint32), 64, 2048, (), 2, 1)])


def test_untimed_trips_and_blocks_are_taken_to_be_like_the_timed_ones():
    def at(number):
        return (SourceLine("/kernel.py", number),)

    load, gemm = Activity("load", "the load", at(2)), Activity("multiply", "the gemm", at(3))
    sites = [Site(), Site(after=at(1)), Site(), Site((load, gemm), (False, False), 200, loop=4)]
    sites += [Site((Activity("untimed", "untimed trips", at(4)),), (False,), 100, loop=4), Site()]
    # After 1000 cycles of work, two trips of 500 are timed, of which one waits, and four are not. The second block that
    # records starts 4000 cycles after the first, on a multiprocessor whose clock is its own.
    trips = [(5, 1000, 1000, 1000), (3, 1000, 1400, 1500), (3 | PASSED << 16, 1500, 1600, 2000), (4, 2000, 8, 4000)]
    words = np.array([[(0, 0, 0, 0), (START, n, 2000 * n, 0), *trips, (END, n, 2000 * n + 2000, 4000)] for n in (0, 1)])
    legend = Legend("made_up", [Recorder("threads", range(32), 0)], sites, {})
    assert str(Timeline([decode(legend, words.astype(np.uint32), 64, 1, (), 6, 3)])).splitlines() == [
        "made_up: 8000 cycles (4.0 us at 2000 MHz), 6 blocks on 2 multiprocessors",
        "    the matrix unit is busy 45% of the time",
        "    threads spend 45% of the time on the gemm at line 3",
        "    threads wait 30% of the time for the load at line 2",
        "    threads work 25% of the time at line 1",
        "    note: one block in 3 is recorded, and stands for the others",
    ]


def test_blocks_that_never_ran_and_threads_that_have_finished_do_not_count():
    barrier = Activity("barrier", "the barrier", (SourceLine("/kernel.py", 1),))
    sites = [Site(), Site(), Site(), Site((barrier,), (False,), after=(SourceLine("/kernel.py", 2),))]
    sites += [Site((barrier,), (False,))]
    records = [(START, 0, 0, 0), (3, 0, 250, 250), (4, 1000, 4000, 4000), (END, 0, 2000, 4000)]
    words = np.array([[(0, 0, 0, 0), *records], [(0, 0, 0, 0)] * 5], np.uint32)
    legend = Legend("made_up", [Recorder("threads", range(32), 0)], sites, {})
    assert str(Timeline([decode(legend, words, 64, 1, (), 2, 1)])).splitlines() == [
        "made_up: 4000 cycles (2.0 us at 2000 MHz), 1 block on 1 multiprocessor",
        "    threads work 75% of the time at line 2",
        "    threads wait 25% of the time for the barrier at line 1",
    ]


@pytest.mark.parametrize("clock", [0, 2**32 - 4321])
def test_the_summary_gives_shares_by_line_wherever_the_clock_wraps(clock):
    assert str(made_up(clock)).splitlines() == [
        "made_up: 10000 cycles (5.0 us at 2000 MHz), 2 blocks on 2 multiprocessors",
        "    the matrix unit is busy 80% of the time",
        "    consumers work 60% of the time at lines 27-28, 40",
        "    consumers wait 31% of the time for the load at line 24",
        "    consumers spend 9% of the time on issuing the gemm at line 26",
        "    consumers spend 50% of the time in the region 'softmax'",
        "    the producer waits 98% of the time for a free stage of A, last used at line 26",
    ]


def test_the_trace_has_a_thread_for_each_track(tmp_path):
    made_up().save_trace(tmp_path / "trace.json", multiprocessors=1)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["args"]["name"] for each in events if each["ph"] == "M"] == [
        "made_up on multiprocessor 5",
        "block 0, consumers: threads 0 to 127",
        "block 0, consumers: threads 0 to 127, regions",
        "block 0, producer: threads 128 to 255",
    ]
    waits = [each for each in events if each["name"] == "wait for the load at line 24"]
    assert [(each["ts"], each["dur"], each["args"]["stage"]) for each in waits] == [
        (n / 2, 0.155, n % 3) for n in range(10)
    ]


def test_the_picture_has_a_bar_for_each_span(tmp_path):
    timeline = made_up()
    figure = timeline.plot(tmp_path / "timeline.png", block=1, cycles=(2000, 4000))
    assert (tmp_path / "timeline.png").read_bytes().startswith(b"\x89PNG")
    bars = [path.get_extents() for each in figure.axes[1].collections for path in each.get_paths()]
    assert {(2000, 2310), (3310, 3400), (3450, 3950), (3000, 3980)} <= {(bar.x0, bar.x1) for bar in bars}
    assert "wait for the load at line 24" in [text.get_text() for text in figure.legends[0].get_texts()]
    assert re.match(r'<img src="data:image/png;base64,iVBOR.*<pre>made_up', timeline._repr_mimebundle_()["text/html"])
    with pytest.raises(ValueError, match="block 2 of made_up is not recorded"):
        timeline.plot(block=2)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gemm", "attention"])
def test_a_gpu_records_what_the_kernel_does(name, tmp_path):
    function, shapes, dtype, flops = {
        "gemm": (matmul, [(2048, 2048)] * 2, torch.float16, 2 * 2048**3),
        "attention": (attention, [(2, 2048, 16, 128)] * 3, torch.bfloat16, 4 * 2 * 16 * 2048**2 * 128),
    }[name]
    tensors = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    kernel = function.compile(*tensors, stages=2)
    timeline = kernel.timeline(*tensors)
    assert_equal(timeline.result, kernel(*tensors))
    (launch,) = timeline.launches
    for track in launch.tracks:
        assert_filled(track)
    assert 2 * multiplications(launch) == flops
    assert 0 < launch.matrix_busy < 1
    assert 200 < launch.megahertz < 3500
    timeline.save_trace(tmp_path / "trace.json")
    timeline.plot(tmp_path / "timeline.png")


@pytest.mark.gpu
def test_a_gpu_records_regions_of_several_launches():
    kernel, A = tilec.compile(staged_sums(T.region).prim_func, [1, 2]), random((3, 4, 64))
    timeline = kernel.timeline(A.cuda())
    assert_equal(timeline.result[0].cpu(), harness.run(kernel, A)[0])
    assert [len(launch.tracks) for launch in timeline.launches] == [3, 1]
    assert "in the region 'sum'" in str(timeline)
