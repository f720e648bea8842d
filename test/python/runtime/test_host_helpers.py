"""`tilec.math` and `tilec.profiler`."""

import pytest
import torch

import tilec


def test_integer_helpers():
    assert [tilec.cdiv(a, 4) for a in (-5, 0, 1, 4, 5)] == [-1, 0, 1, 1, 2]
    assert [tilec.next_power_of_2(x) for x in (0, 1, 2, 3, 64, 65)] == [1, 1, 2, 4, 64, 128]


@pytest.mark.parametrize("option", [{"backend": "sundial"}, {"return_mode": "mode"}, {"cache_size": 0}])
def test_do_bench_refuses_a_bad_option(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        tilec.profiler.do_bench(lambda: None, **option)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["event", "cudagraph", "cupti"])
def test_do_bench_makes_the_calls_that_it_is_told_to(backend):
    calls = torch.zeros(1, device="cuda")
    assert tilec.profiler.do_bench(lambda: calls.add_(1), _n_warmup=2, _n_repeat=3, backend=backend) > 0
    # One call loads the code and five estimate its time.
    assert calls.item() == 1 + 5 + 2 + 3
