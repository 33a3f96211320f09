"""Normalization."""

from __future__ import annotations

import oarlock as ol
from oarlock.onnx._dtypes import from_onnx_type
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.reduction import norm
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.tensors import Weight, cast, upcast


def _centred(x: ol.Value, axes: list[int]) -> ol.Value:
    """x less its mean. A large offset is taken out first, so that its rounding does not remain."""
    rough = x - ol.stop_gradient(ol.mean(x, axes, keepdims=True))
    return rough - ol.mean(rough, axes, keepdims=True)


def _statistic(node: Node, index: int) -> ol.Value:
    """A parameter for the layer to update, and for no optimizer to."""
    weight = node.tensor(index)
    assert isinstance(weight, Weight)
    if weight.trainable and weight.name in node.context.builder.state:
        suffix = "running_mean" if index == 3 else "running_var"
        weight = Weight(f"{node.proto.output[0]}.{suffix}", weight.array)
    weight.trainable = False
    return node.context.builder.value_of(weight)


def _affine(node: Node, index: int) -> ol.Value:
    """A layer with no weights gets literal ones, which must not be taken for frozen parameters."""
    weight = node.tensor(index)
    is_literal = isinstance(weight, Weight) and not (
        weight.trainable or weight.origins or weight.is_frozen
    )
    return node.non_trainable_value(index) if is_literal else node.value(index)


@importer("BatchNormalization", foldable=False)
def batch_norm(node: Node) -> Results:
    """With statistics of its own, it uses and updates them as a layer does, unless it is frozen."""
    x, eps, keep = node.value(0), node["epsilon"], node["momentum"]
    dtype, weight, bias = x.dtype, _affine(node, 1), _affine(node, 2)
    if weight.dtype != dtype:
        x = upcast(x)
        weight, bias = cast(weight, x.dtype), cast(bias, x.dtype)
    statistics = [node.tensor(3), node.tensor(4)]
    if all(isinstance(each, Weight) for each in statistics):
        mean, variance = _statistic(node, 3), _statistic(node, 4)
        is_frozen = all(isinstance(each, Weight) and each.is_frozen for each in statistics)
        y = ol.batch_norm(
            *(x, weight, bias, mean, variance),
            eps=eps,
            momentum=round(1 - keep, 7),
            training=False if is_frozen else None,
        )
        return cast(y, dtype), mean, variance
    mean, variance = node.value(3), node.value(4)
    if not node["training_mode"]:
        return cast(ol.batch_norm(x, weight, bias, mean, variance, eps=eps, training=False), dtype)
    x, axes, spread = upcast(x), [0, *range(2, x.ndim)], range(1, x.ndim - 1)
    own_variance = ol.var(x, axes)
    factor = upcast(weight) * ol.rsqrt(own_variance + eps)
    y = _centred(x, axes) * ol.expand_dims(factor, spread) + ol.expand_dims(upcast(bias), spread)

    def updated(old: ol.Value, own: ol.Value) -> ol.Value:
        return cast(cast(old, own.dtype) * keep + own * (1 - keep), old.dtype)

    return cast(y, dtype), updated(mean, ol.mean(x, axes)), updated(variance, own_variance)


@importer("MeanVarianceNormalization", upcasts=True)
def mean_variance_norm(node: Node) -> ol.Value:
    """ONNX defines it by the mean of squares less the square of the mean, which cancels."""
    x, axes = node.value(0), node["axes"]
    eps = 1e-9 if node["epsilon"] is None else node["epsilon"]
    return _centred(x, axes) / (ol.std(x, axes, keepdims=True) + eps)


def _per_feature(node: Node, index: int, x: ol.Value, axis: int) -> ol.Value | None:
    """A scale or a bias in the shape of the features, to which ONNX broadcasts it."""
    if not node.has_input(index):
        return None
    value = cast(node.value(index), x.dtype)
    if value.shape == x.shape[axis:]:
        return value
    extra = value.ndim - len(x.shape[axis:])
    return ol.broadcast_to(ol.squeeze(value, range(extra)) if extra > 0 else value, x.shape[axis:])


@importer("LayerNormalization")
def layer_norm(node: Node) -> Results:
    x, eps = node.value(0), node["epsilon"]
    axis = node.normalize_axis(node["axis"], x.ndim)
    weight, bias = _per_feature(node, 1, x, axis), _per_feature(node, 2, x, axis)
    y = ol.layer_norm(x, weight, bias, axis=axis - x.ndim, eps=eps)
    if not node.has_output(1) and not node.has_output(2):
        return y
    x, axes, dtype = upcast(x), range(axis, x.ndim), from_onnx_type(node["stash_type"])
    mean, variance = ol.mean(x, axes, keepdims=True), ol.var(x, axes, keepdims=True)
    return y, cast(mean, dtype), cast(ol.rsqrt(variance + eps), dtype)


@importer("RMSNormalization", upcasts=True)
def rms_norm(node: Node) -> ol.Value:
    x = node.value(0)
    axis = node.normalize_axis(node["axis"], x.ndim)
    y = ol.rms_norm(x, _per_feature(node, 1, x, axis), axis=axis - x.ndim, eps=node["epsilon"])
    return cast(y, node.value(1).dtype)


@importer("GroupNormalization", "InstanceNormalization")
def group_norm(node: Node) -> ol.Value:
    x, weight, bias = node.values()
    (channels,) = node.require_static(x.shape[1:2])
    groups = node["num_groups"] or channels
    if (
        node.op_type == "GroupNormalization" and node.since_version < 21
    ):  # They were for each group.
        owners = node.iota(channels) // (channels // groups)
        weight, bias = ol.gather(weight, owners), ol.gather(bias, owners)
    return ol.group_norm(x, weight, bias, num_groups=groups, eps=node["epsilon"])


@importer("LpNormalization", upcasts=True)
def lp_norm(node: Node) -> ol.Value:
    x = node.value(0)
    length = norm(x, node["p"], [node["axis"]], keepdims=True)
    return x / ol.where(length == 0, 1, length)


@importer("LRN", upcasts=True)
def local_response_norm(node: Node) -> ol.Value:
    x, size = node.value(0), node["size"]
    channels = x.shape[1]
    squares = ol.pad(ol.square(x), [(size - 1) // 2, size // 2, *[0, 0] * (x.ndim - 2)])
    total = ol.add_n([squares[:, start : start + channels] for start in range(size)])
    return x / ol.power(ol.scale(total, node["alpha"] / size, node["bias"]), node["beta"])
