"""The tile sizes that the benchmarks try for each example. Every compiler gets the same ones, and its best counts."""


def _tiles(*rows, names=("block_M", "block_N", "stages", "threads", "block_K")):
    return [dict(zip(names, row)) for row in rows]


LARGE_GEMM = _tiles((128, 256, 4, 256), (128, 192, 4, 256))
THIN_GEMM = _tiles((128, 128, 6, 256), (64, 64, 6, 128, 128))
GROUPED_GEMM = _tiles((128, 256, 4, 256), (128, 128, 4, 128))
BLOCKWISE_GEMM = _tiles((128, 256, 4, 256), (128, 256, 3, 256), (128, 128, 6, 256))
FP8_GEMM = _tiles((128, 256, 4, 256), (128, 192, 5, 256))
FUSED_GEMM = _tiles((128, 256, 4, 256), (128, 256, 3, 256), (128, 128, 5, 128))
FP8_ATTENTION = _tiles((128, 128, 2, 256), (128, 192, 2, 256))
# By head size.
ATTENTION = {
    64: _tiles((192, 128, 2, 384), (128, 128, 2, 256), (64, 128, 2, 128)),
    96: _tiles((192, 96, 2, 384), (192, 144, 2, 384)),
    128: _tiles((128, 128, 2, 256)),
    256: _tiles((128, 80, 2, 256), (128, 64, 2, 256)),
}
ATTENTION_BACKWARD = {
    64: _tiles((64, 128, 2, 256), (128, 128, 2, 256)),
    128: _tiles((64, 128, 2, 256)),
}
INT4_GEMM = [{"block_K": 512, "stages": 4}, {"block_K": 512, "stages": 4, "block_N": 128, "threads": 256}]
ROWS = [{"threads": 128}, {"threads": 256}]
FP8_CAST = [{"block_G": 32}, {"block_G": 64}]
GQA_DECODE = [{"splits": 1}, {"splits": 2}]
MLA_DECODE = [{"splits": 4}, {"splits": 8, "block_N": 32}]


def _filling_waves(M, N, count=3, multiprocessors=132):
    """The tiles with the least work in the fullest multiprocessor. Their rows need only come in 8s."""

    def cycles(tile):
        rows, columns = tile[:2]
        waves = -(-(-(-M // rows) * -(-N // columns)) // multiprocessors)
        return waves * (max(rows * columns / 32, 2.3 * (rows + columns)) + rows + columns)

    widths = {128: (256, 256), 192: (384, 224), 256: (256, 208)}
    tiles = [
        min(((rows, columns, min(1700 // (rows + columns), 6), threads) for rows in range(72, most + 1, 8)), key=cycles)
        for columns, (threads, most) in widths.items()
    ]
    return _tiles(*sorted(tiles, key=cycles)[:count])


def any_gemm(M, N):
    """Large tiles for a large product, small ones for a small or thin one, and both in between."""
    small = _tiles((64, 32, 8, 128, 128), (64, 64, 6, 128, 128), (64, 128, 4, 128, 128), (128, 64, 6, 128))
    large = _tiles((192, 192, 4, 384), (192, 128, 5, 384), (256, 160, 4, 256), (256, 128, 4, 256))
    rows = M + -M % 8
    thin = _tiles((rows, 64, 5, 128, 128), (rows, 128, 4 if rows <= 64 else 3, 256, 128))
    found = [*LARGE_GEMM * (M > 128), THIN_GEMM[0], *small * (M * N <= 1 << 21 or M <= 128), *thin * (M <= 128)]
    found += (large + _filling_waves(M, N)) * (M * N >= 1 << 19 and M > 128)
    return [each for number, each in enumerate(found) if each not in found[:number]]
