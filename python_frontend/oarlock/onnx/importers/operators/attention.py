"""The importer for Attention, which becomes `scaled_dot_product_attention`.

That op has no soft cap and does not give its scores. A node that needs either is inlined as the
function that ONNX defines it by.
"""

from __future__ import annotations

import math
from functools import reduce

from onnx import TensorProto

import oarlock as ol
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.registry import importer
from oarlock.onnx.importers.tensors import Dim, cast, dtype_of

_QUERY, _KEY, _VALUE, _MASK, _PAST_KEY, _PAST_VALUE, _KEY_COUNTS = range(7)
_SCORES_OUTPUT = 3


def _fits_the_op(node: Node) -> bool:
    dtype = dtype_of(node.tensor(_QUERY))
    computed_in = TensorProto.DOUBLE if dtype == "float64" else TensorProto.FLOAT
    return (
        not node["softcap"]
        and not node.has_output(_SCORES_OUTPUT)
        and node["softmax_precision"] in (None, computed_in)
        and dtype_of(node.tensor(_VALUE)) == dtype
    )


def _split_heads(node: Node, index: int, attribute: str) -> ol.Value:
    """Return an input as [batch, heads, time, features]. It may be [batch, time, all features]."""
    x, heads = node.value(index), node[attribute]
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or heads < 0:
        node.fail(f"input {index} must have 4 axes, or 3 axes and a positive {attribute}")
    return ol.transpose(ol.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), [0, 2, 1, 3])


def _given_mask(node: Node, keys: Dim, dtype: str) -> ol.Value:
    """Return the node's mask. It may be too short, and then hides the keys that it leaves out."""
    mask = node.value(_MASK)
    if mask.dtype != "bool":
        mask = cast(mask, dtype)
    if node.since_version < 24 or mask.shape[-1] == keys:
        return mask
    hidden = node.constant(False if mask.dtype == "bool" else -math.inf, mask.dtype)
    padding = ol.broadcast_to(hidden, [*mask.shape[:-1], keys - mask.shape[-1]])
    return ol.concat([mask, padding], axis=-1)


def _visible_by_position(node: Node, queries: Dim, keys: Dim, causal: bool) -> list[ol.Value]:
    """Return a bool mask for each rule that goes by position. Queries follow the cached keys."""
    key, query = node.iota(keys), node.iota(queries, 0, 2)
    masks = []
    if node.has_input(_PAST_KEY):
        query = query + node.value(_PAST_KEY).shape[2]
    elif node.has_input(_KEY_COUNTS):
        counts = ol.expand_dims(node.value(_KEY_COUNTS), [1, 2, 3])
        query = query + (counts - queries)
        masks.append(key < counts)
    if causal:
        masks.append(key <= query)
    if (left := node["left_window_size"]) is not None and left >= 0:
        masks.append(key >= query - left)
    if (right := node["right_window_size"]) is not None and right >= 0:
        masks.append(key <= query + right)
    return masks


def _combined_mask(node: Node, q: ol.Value, k: ol.Value, causal: bool) -> ol.Value | None:
    by_position = _visible_by_position(node, q.shape[2], k.shape[2], causal)
    masks = [reduce(ol.logical_and, by_position)] if by_position else []
    if node.has_input(_MASK):
        masks.append(_given_mask(node, k.shape[2], q.dtype))
    if len(masks) < 2:
        return masks[0] if masks else None
    zero = node.constant(0, q.dtype)
    first, second = (ol.where(m, zero, -math.inf) if m.dtype == "bool" else m for m in masks)
    return first + second


@importer("Attention", upcasts=True, accepts=_fits_the_op)
def attention(node: Node) -> list[ol.Value]:
    q = _split_heads(node, _QUERY, "q_num_heads")
    k, v = (_split_heads(node, index, "kv_num_heads") for index in (_KEY, _VALUE))
    if node.has_input(_PAST_KEY) != node.has_input(_PAST_VALUE):
        node.fail("past_key and past_value must be given together")
    if node.has_input(_PAST_KEY):
        if node.has_input(_KEY_COUNTS):
            node.fail("nonpad_kv_seqlen cannot be combined with past_key")
        k = ol.concat([node.value(_PAST_KEY), k], axis=2)
        v = ol.concat([node.value(_PAST_VALUE), v], axis=2)

    # The op's causal mask starts at the first key, so with a cache it takes a mask of positions.
    has_cache = node.has_input(_PAST_KEY) or node.has_input(_KEY_COUNTS)
    causal = bool(node["is_causal"])
    y = ol.scaled_dot_product_attention(
        q,
        k,
        v,
        _combined_mask(node, q, k, causal and has_cache),
        is_causal=causal and not has_cache,
        scale=node["scale"],
        enable_gqa=True,
    )
    if node.value(_QUERY).ndim == 3:
        y = ol.flatten(ol.transpose(y, [0, 2, 1, 3]), start_axis=2)
    return [y, k, v]
