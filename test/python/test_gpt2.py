"""The GPT-2 example gives the logits and the greedy tokens of `transformers`."""

import copy
import runpy

import pytest
import torch

from gpt2 import reference_logits, reference_tokens
from tilec.backends.cpu import host

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers", reason="needs the transformers package")


@pytest.fixture
def GPT2(device, monkeypatch):
    """The example's class, with kernels that have not yet met another target."""
    if device == "cpu" and not host.is_built():
        pytest.skip("tilec was built with TILEC_CPU_BACKEND=OFF")
    monkeypatch.setenv("TILEC_TARGET", "cpu" if device == "cpu" else "cuda")
    monkeypatch.setenv("TILEC_SIMULATE", str(int(device == "simulator")))
    return runpy.run_module("gpt2")["GPT2"]


def small_model(transformers, device, layers=2):
    sizes = {"vocab_size": 203, "n_positions": 96, "n_embd": 64, "n_head": 2, "n_layer": layers}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    # Biases start at zero and norms at one, which would hide a kernel that ignored them.
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return model.to(device).eval()


def assert_as_accurate(logits, model, tokens):
    """Against float64, the error may be a few times that of `transformers` in the same dtype."""
    exact = reference_logits(copy.deepcopy(model).double(), tokens)
    allowed = 4 * (reference_logits(model, tokens) - exact).abs().max().item()
    torch.testing.assert_close(logits.double(), exact, rtol=0, atol=allowed)


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float16, marks=pytest.mark.full)], ids=str)
@pytest.mark.parametrize("device", DEVICES)
def test_a_small_random_model(transformers, GPT2, device, dtype):
    model, tokens = small_model(transformers, device).to(dtype), torch.randint(203, (90,)).tolist()
    ours = GPT2(model)
    assert_as_accurate(torch.cat([ours.logits(tokens[:70]), ours.logits(tokens[70:])]), model, tokens)
    with pytest.raises(ValueError, match="up to 96"):
        ours.logits(tokens)
    if dtype == torch.float32:
        assert ours.generate(tokens[:5], 8) == reference_tokens(model, tokens[:5], 8)


@pytest.mark.full
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("device", ["simulator"])
def test_the_gpu_code_in_the_simulator(transformers, GPT2, device, dtype):
    model, tokens = small_model(transformers, "cpu", layers=1).to(dtype), torch.randint(203, (38,)).tolist()
    ours = GPT2(model)
    assert_as_accurate(torch.cat([ours.logits(tokens[:37]), ours.logits(tokens[37:])]), model, tokens)


@pytest.mark.parametrize("device", DEVICES)
def test_distilgpt2(transformers, GPT2, device):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be had: {str(error).splitlines()[0]}")
    model, prompt = model.to(device).eval(), tokenizer.encode("A compiler turns a program into")
    ours = GPT2(model)
    assert_as_accurate(ours.logits(prompt), model, prompt)
    assert ours.generate(prompt, 10) == reference_tokens(model, prompt, 10)
