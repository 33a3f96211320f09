"""Normalization."""

from __future__ import annotations

import oarlock as ol
from oarlock.onnx._node import Node, Results, rule
from oarlock.onnx._operators.reduction import norm
from oarlock.onnx._tensors import Weight, cast, dtype_named_by, dtype_of, widened


def _statistic(node: Node, index: int) -> ol.Value:
    """A parameter for this node alone to update, though the file may share the numbers."""
    weight = node.tensor(index)
    assert isinstance(weight, Weight)
    if weight.name in node.scope.model.state:
        suffix = "running_mean" if index == 3 else "running_var"
        weight = Weight(f"{node.proto.output[0]}.{suffix}", weight.array)
    weight.trainable = False
    return node.scope.model.value_of(weight)


@rule("BatchNormalization", folds=False)
def batch_norm(node: Node) -> Results:
    """With statistics of its own, it uses and updates them as a layer does, in either form."""
    x, eps, keep = node.value(0), node["epsilon"], node["momentum"]
    weight, bias = cast(node.value(1), x.dtype), cast(node.value(2), x.dtype)
    if all(isinstance(node.tensor(i), Weight) for i in (3, 4)):
        mean, variance = _statistic(node, 3), _statistic(node, 4)
        y = ol.batch_norm(x, weight, bias, mean, variance, eps=eps, momentum=round(1 - keep, 7))
        return y, mean, variance
    mean, variance = node.value(3), node.value(4)
    if not node["training_mode"]:
        return ol.batch_norm(x, weight, bias, mean, variance, eps=eps, training=False)
    axes, spread = [0, *range(2, x.ndim)], range(1, x.ndim - 1)
    own_mean, own_variance = ol.mean(x, axes), ol.var(x, axes)
    factor = weight * ol.rsqrt(own_variance + eps)
    y = (x - ol.expand_dims(own_mean, spread)) * ol.expand_dims(factor, spread)
    return (
        y + ol.expand_dims(bias, spread),
        mean * keep + cast(own_mean, mean.dtype) * (1 - keep),
        variance * keep + cast(own_variance, mean.dtype) * (1 - keep),
    )


def _per_feature(node: Node, index: int, x: ol.Value, axis: int) -> ol.Value | None:
    """A scale or a bias in the shape of the features, to which ONNX broadcasts it."""
    if not node.has(index):
        return None
    value = cast(node.value(index), x.dtype)
    if value.shape == x.shape[axis:]:
        return value
    extra = value.ndim - len(x.shape[axis:])
    return ol.broadcast_to(ol.squeeze(value, range(extra)) if extra > 0 else value, x.shape[axis:])


@rule("LayerNormalization")
def layer_norm(node: Node) -> Results:
    x, eps = node.value(0), node["epsilon"]
    axis = node.axis(node["axis"], x.ndim)
    weight, bias = _per_feature(node, 1, x, axis), _per_feature(node, 2, x, axis)
    y = ol.layer_norm(x, weight, bias, axis=axis - x.ndim, eps=eps)
    if not node.wants(1) and not node.wants(2):
        return y
    x, axes = cast(x, dtype_named_by(node["stash_type"])), range(axis, x.ndim)
    return y, ol.mean(x, axes, keepdims=True), ol.rsqrt(ol.var(x, axes, keepdims=True) + eps)


@rule("RMSNormalization")
def rms_norm(node: Node) -> ol.Value:
    x = node.value(0)
    axis = node.axis(node["axis"], x.ndim)
    y = ol.rms_norm(x, _per_feature(node, 1, x, axis), axis=axis - x.ndim, eps=node["epsilon"])
    return cast(y, dtype_of(node.tensor(1)))


@rule("GroupNormalization", "InstanceNormalization")
def group_norm(node: Node) -> ol.Value:
    x, weight, bias = node.values()
    (channels,) = node.fixed(x.shape[1:2])
    groups = node["num_groups"] or channels
    if node.type == "GroupNormalization" and node.version < 21:  # They were for each group.
        owners = node.positions(channels) // (channels // groups)
        weight, bias = ol.gather(weight, owners), ol.gather(bias, owners)
    return ol.group_norm(x, weight, bias, num_groups=groups, eps=node["epsilon"])


@rule("LpNormalization")
def lp_norm(node: Node) -> ol.Value:
    x = node.value(0)
    wide = widened(x)
    length = norm(wide, node["p"], [node["axis"]], keepdims=True)
    return cast(wide / ol.where(length == 0, 1, length), x.dtype)


@rule("LRN")
def local_response_norm(node: Node) -> ol.Value:
    x, size = node.value(0), node["size"]
    wide, channels = widened(x), x.shape[1]
    squares = ol.pad(ol.square(wide), [(size - 1) // 2, size // 2, *[0, 0] * (x.ndim - 2)])
    total = ol.add_n([squares[:, start : start + channels] for start in range(size)])
    return cast(wide / ol.scale(total, node["alpha"] / size, node["bias"]) ** node["beta"], x.dtype)
