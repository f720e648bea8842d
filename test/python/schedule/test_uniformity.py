"""A question about a few values gets the answer that the whole kernel gives."""

import tilec.language as T
from tilec._mlir import ir
from tilec.analysis.uniformity import Uniformity
from tilec.ir.context import new_context
from tilec.ir.structure import walk


@T.prim_func
def branches(X: T.Tensor((64,), T.int32), Y: T.Tensor((1,), T.int32), n: T.int32):
    with T.Kernel(2, threads=64) as block:
        tx = T.get_thread_binding()
        steady, guarded, late, last = (T.alloc_var(T.int32, 0) for _ in range(4))
        pair = T.alloc_local((2,), T.int32)
        for k in T.serial(n):
            steady += X[k]
            last = late + 1
            late = guarded + 1
            if tx < k:
                guarded = 1
        T.reshape(pair, (1, 2))[0, 1] = tx
        for value in (steady, guarded, last, pair[1], tx // 64 + block, tx // 32, X[0] if n > 0 else tx):
            if value == 1:
                Y[0] = 0


def test_the_ops_behind_a_value_settle_whether_it_varies():
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(str(branches))
        (kernel,) = walk(module.operation, "tile.kernel")
        conditions = [op.condition for op in walk(kernel, "scf.if") if walk(op, "tile.store")][1:]
        whole, wanted = Uniformity(kernel), [False, True, True, True, False, True, True]
        assert [whole.varies(each) for each in conditions] == wanted
        assert [Uniformity(kernel, [each]).varies(each) for each in conditions] == wanted
