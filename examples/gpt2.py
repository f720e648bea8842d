"""GPT-2 from Hugging Face, with its products, attention, layer norms and GELU as tile programs.

    python examples/gpt2.py "The meaning of life is" --tokens 20

It runs on the GPU if there is one, and natively on the CPU otherwise. It needs `pip install transformers`.
"""

import argparse
import math

import torch

import tilec
import tilec.language as T
from attention import exp2_scale, softmax_step


@tilec.jit
def layer_norm(X, weight, bias, eps, dtype):
    tokens, width = T.dynamic("tokens"), T.const("width")
    X: T.Tensor((tokens, width), dtype)
    weight: T.Tensor((width,), dtype)
    bias: T.Tensor((width,), dtype)
    Y = T.empty((tokens, width), dtype)

    with T.Kernel(tokens) as token:
        row, squares = T.alloc_fragment((width,), T.float32), T.alloc_fragment((width,), T.float32)
        total, spread = T.alloc_fragment((1,), T.float32), T.alloc_fragment((1,), T.float32)

        T.copy(X[token, :], row)
        T.reduce_sum(row, total)
        for j in T.Parallel(width):
            row[j] -= total[0] / width
            squares[j] = row[j] * row[j]
        T.reduce_sum(squares, spread)
        for j in T.Parallel(width):
            Y[token, j] = row[j] * T.rsqrt(spread[0] / width + eps) * weight[j] + bias[j]
    return Y


def gelu(x):
    """GPT-2's approximation, x (1 + tanh(u)) / 2, written as x sigmoid(2u)."""
    return x * T.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


@tilec.jit
def linear(X, W, bias, Residual, dtype, has_gelu=False, has_residual=False, block_M=64, block_N=64, block_K=64):
    """X @ W + bias, then GELU or the sum with `Residual` if asked for."""
    tokens, (N, K) = T.dynamic("tokens"), T.const("N, K")
    X: T.Tensor((tokens, K), dtype)
    W: T.Tensor((K, N), dtype)
    bias: T.Tensor((N,), dtype)
    Residual: T.Tensor((tokens, N), dtype)
    Y = T.empty((tokens, N), dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(tokens, block_M)) as (bx, by):
        X_tile = T.alloc_shared((block_M, block_K), dtype)
        W_tile = T.alloc_shared((block_K, block_N), dtype)
        acc = T.alloc_fragment((block_M, block_N), T.float32)
        row, column = by * block_M, bx * block_N

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=2):
            T.copy(X[row, k * block_K], X_tile)
            T.copy(W[k * block_K, column], W_tile)
            T.gemm(X_tile, W_tile, acc, allow_tf32=False)
        for i, j in T.Parallel(block_M, block_N):
            acc[i, j] += bias[column + j]
            if has_gelu:
                acc[i, j] = gelu(acc[i, j])
            if has_residual:
                acc[i, j] += Residual[row + i, column + j]
        T.copy(acc, Y[row, column])
    return Y


@tilec.jit
def causal_attention(New, Seen, dtype, block_M=64, block_N=32):
    """Both hold a query, a key and a value for each token. The new tokens are the last of those seen."""
    (tokens, seen), (heads, dim) = T.dynamic("tokens, seen"), T.const("heads, dim")
    New: T.Tensor((tokens, 3, heads, dim), dtype)
    Seen: T.Tensor((seen, 3, heads, dim), dtype)
    Out = T.empty((tokens, heads, dim), dtype)

    with T.Kernel(T.ceildiv(tokens, block_M), heads) as (bx, head):
        Q_tile = T.alloc_shared((block_M, dim), dtype)
        K_tile, V_tile = T.alloc_shared((block_N, dim), dtype), T.alloc_shared((block_N, dim), dtype)
        scores, weights = T.alloc_fragment((block_M, block_N), T.float32), T.alloc_fragment((block_M, block_N), dtype)
        acc = T.alloc_fragment((block_M, dim), T.float32)
        row_max, row_sum = T.alloc_fragment((block_M,), T.float32), T.alloc_fragment((block_M,), T.float32)
        row = bx * block_M
        position = seen - tokens + row
        options = {"policy": T.GemmWarpPolicy.FullRow, "allow_tf32": False}

        T.copy(New[row : row + block_M, 0, head, :], Q_tile)
        T.clear(acc)
        T.clear(row_sum)
        T.fill(row_max, -T.infinity(T.float32))
        for k in T.Pipelined(T.ceildiv(T.min(seen, position + block_M), block_N), num_stages=2):
            column = k * block_N
            T.copy(Seen[column : column + block_N, 1, head, :], K_tile)
            T.gemm(Q_tile, K_tile, scores, transpose_B=True, clear_accum=True, **options)
            for i, j in T.Parallel(block_M, block_N):
                scores[i, j] = T.if_then_else(column + j <= position + i, scores[i, j], -T.infinity(T.float32))
            softmax_step(scores, weights, row_max, row_sum, acc, exp2_scale(dim))
            T.copy(Seen[column : column + block_N, 2, head, :], V_tile)
            T.gemm(weights, V_tile, acc, **options)
        for i, j in T.Parallel(block_M, dim):
            Out[row + i, head, j] = acc[i, j] / row_sum[i]
    return Out


class GPT2:
    """Runs one sequence through the weights of a `transformers.GPT2LMHeadModel`, on their device and in their dtype."""

    def __init__(self, model):
        self.config = config = model.config
        scaling = (config.scale_attn_weights, config.scale_attn_by_inverse_layer_idx)
        if config.activation_function != "gelu_new" or scaling != (True, False):
            raise ValueError("the model's activation or scaling of attention is not GPT-2's own")
        # Weights that are mapped from a file may start at any byte, and a kernel needs its elements aligned.
        self.weights = {name: tensor.clone() for name, tensor in model.transformer.state_dict().items()}
        head = model.lm_head.weight.detach()
        self.weights |= {"head.weight": head.T.contiguous(), "head.bias": head.new_zeros(len(head))}
        self.dtype = T.dtype(head.dtype)
        shape = (config.n_layer, config.n_positions, 3, config.n_head, config.n_embd // config.n_head)
        self.cache, self.seen = head.new_empty(shape), 0

    def _pair(self, name):
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _norm(self, name, X):
        return layer_norm(X, *self._pair(name), self.config.layer_norm_epsilon, self.dtype)

    def _linear(self, name, X, residual=None, has_gelu=False):
        rows = 64 if len(X) > 16 else 16
        return linear(X, *self._pair(name), residual, self.dtype, has_gelu, residual is not None, block_M=rows)

    def logits(self, tokens):
        """For each of these tokens, the scores of the next. They follow those of earlier calls."""
        first, end = self.seen, self.seen + len(tokens)
        if not first < end <= self.config.n_positions:
            raise ValueError(f"a call adds 1 or more tokens, up to {self.config.n_positions} in all, not {end}")
        X = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][first:end]
        for layer, cache in enumerate(self.cache):
            name = f"h.{layer}"
            new = self._linear(f"{name}.attn.c_attn", self._norm(f"{name}.ln_1", X)).view(cache[first:end].shape)
            cache[first:end] = new
            X = self._linear(f"{name}.attn.c_proj", causal_attention(new, cache[:end], self.dtype).flatten(1), X)
            hidden = self._linear(f"{name}.mlp.c_fc", self._norm(f"{name}.ln_2", X), has_gelu=True)
            X = self._linear(f"{name}.mlp.c_proj", hidden, X)
        self.seen = end
        return self._linear("head", self._norm("ln_f", X))

    def generate(self, prompt, count):
        """Starts a new sequence, and gives the likeliest token `count` times."""
        self.seen, tokens = 0, []
        for _ in range(count):
            tokens.append(self.logits(tokens[-1:] or prompt)[-1].argmax().item())
        return tokens


@torch.no_grad()
def reference_logits(model, tokens):
    return model(torch.tensor([tokens], device=model.device)).logits[0]


def reference_tokens(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(reference_logits(model, tokens)[-1].argmax().item())
    return tokens[len(prompt) :]


def main():
    from transformers import AutoTokenizer, GPT2LMHeadModel

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = GPT2LMHeadModel.from_pretrained(options.model, dtype=torch.float32).to(options.device).eval()
    prompt, ours = tokenizer.encode(options.prompt) or [tokenizer.bos_token_id], GPT2(model)
    error = (ours.logits(prompt) - reference_logits(model, prompt)).abs().max().item()
    tokens = ours.generate(prompt, options.tokens)
    print(tokenizer.decode(prompt + tokens))
    if tokens != reference_tokens(model, prompt, options.tokens):
        raise SystemExit("these are not the tokens that transformers gives")
    print(f"On {options.device}, the tokens match transformers, and the prompt's logits differ by at most {error:.1g}.")


if __name__ == "__main__":
    main()
