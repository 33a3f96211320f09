"""Embeddings, layer norms and attention."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional as fn

import philox
from op_cases import NAME, bools, case, integers, normal, stored_case

case("embedding", fn.embedding, integers(0, 7, 4, 5), normal(7, 37))
case("one_hot", lambda ids: fn.one_hot(ids, 7), integers(0, 7, 4, 5), num_classes=7)
case(
    "layer_norm",
    lambda x, weight, bias: fn.layer_norm(x, [37], weight, bias),
    *(normal(4, 5, 37), normal(37), normal(37)),
)
case(
    "layer_norm",
    lambda x: fn.layer_norm(x, [5, 3], eps=0.1),
    normal(4, 5, 3),
    axis=1,
    eps=0.1,
    elementwise_affine=False,
)
case("rms_norm", lambda x, weight: fn.rms_norm(x, [37], weight), normal(4, 5, 37), normal(37))

SDPA = "scaled_dot_product_attention"
sdpa = fn.scaled_dot_product_attention


def with_dropout(q, k, v, p):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    probabilities = sdpa(q, k, torch.eye(k.shape[-2], dtype=k.dtype), is_causal=True)
    kept = philox.kept(philox.draw(NAME, 0, 0), probabilities.shape, p)
    return probabilities * torch.from_numpy(kept) / (1 - p) @ v


for keys, width in (21, 7), (5, 3):
    qkv = normal(2, 3, 21, 7), normal(2, 3, keys, 7), normal(2, 3, keys, width)
    for settings in {}, {"is_causal": True, "scale": 0.5}:
        case(SDPA, partial(sdpa, **settings), *qkv, **settings)
    case(SDPA, sdpa, *qkv, bools(2, 1, 21, keys))
    case(SDPA, sdpa, *qkv, normal(21, keys))
    case(SDPA, partial(with_dropout, p=0.3), *qkv, is_causal=True, dropout_p=0.3)

for queries in 1, 35:
    qkv = normal(2, 6, queries, 8), normal(2, 2, 67, 8), normal(2, 2, 67, 5)
    case(SDPA, partial(sdpa, enable_gqa=True), *qkv, bools(2, 1, 1, 67), enable_gqa=True)
    case(
        SDPA, partial(sdpa, is_causal=True, enable_gqa=True), *qkv, is_causal=True, enable_gqa=True
    )
    case(SDPA, partial(with_dropout, p=0.3), *qkv, is_causal=True, dropout_p=0.3, enable_gqa=True)
case(SDPA, sdpa, normal(2, 3, 5, 4), normal(2, 1, 6, 4), normal(6, 2))


def key_gradient(gradient, q, k, v):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.autograd.grad(sdpa(q, k, v, enable_gqa=True), k, gradient, create_graph=True)


qkv = normal(2, 4, 5, 3), normal(2, 2, 6, 3), normal(2, 2, 6, 7)
stored_case("unpacked_attention", partial(sdpa, enable_gqa=True), *qkv, enable_gqa=True)
stored_case(
    "unpacked_attention_gradient", key_gradient, normal(2, 4, 5, 7), *qkv, of="key", enable_gqa=True
)


def packed(qkv):
    return sdpa(*qkv.permute(2, 0, 3, 1, 4), is_causal=True).transpose(1, 2)


def packed_gradient(gradient, qkv):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.autograd.grad(packed(qkv), qkv, gradient, create_graph=True)


stored_case("packed_attention", packed, normal(2, 70, 3, 2, 19), is_causal=True)
stored_case(
    "packed_attention_gradient",
    packed_gradient,
    *(normal(2, 9, 2, 5), normal(2, 9, 3, 2, 5)),
    is_causal=True,
)


def multi_head(x, attn_mask, padding, *parameters):
    layer = torch.nn.MultiheadAttention(12, 3, batch_first=True)
    names = "in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"
    masks = {"attn_mask": attn_mask, "key_padding_mask": padding, "need_weights": False}
    weights = dict(zip(names, parameters, strict=True))
    return torch.func.functional_call(layer, weights, (x, x, x), masks)[0]


case(
    "self_attention",
    multi_head,
    *(normal(2, 5, 12), ~np.tri(5, dtype=bool), np.arange(5) >= [[3], [5]]),
    *(normal(36, 12) / 4, normal(36), normal(12, 12), normal(12)),
    num_heads=3,
)
