"""Importers for RNN, GRU and LSTM.

A GRU or an LSTM that PyTorch has too becomes one `gru` or `lstm` op. Anything else, such as a plain
RNN, peepholes or other activations, becomes a scan over a cell that is built from simpler ops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import oarlock as ol
from oarlock.onnx._rnn_gates import ONNX_GATE_INDEX
from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.operators.activation import hard_sigmoid
from oarlock.onnx.importers.registry import Results, importer
from oarlock.onnx.importers.tensors import cast

# The positions of the inputs. W is the input weight, and R the recurrent weight. B holds both
# biases, and H and C are the initial states.
X, W, R, B, LENGTHS, H, C, PEEPHOLES = range(8)

_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}

_INPUT, _HIDDEN = 0, 1  # The two linear maps of a cell.

Activation = Callable[[ol.Value], ol.Value]

# Each activation's function, and the defaults of its alpha and beta, if it takes them.
_ACTIVATIONS: dict[str, tuple[Callable[..., ol.Value], tuple[float, ...]]] = {
    "affine": (ol.scale, (1, 0)),
    "elu": (ol.elu, (1,)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (ol.leaky_relu, (0.01,)),
    "relu": (ol.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * ol.tanh(beta * x), (1, 1)),
    "sigmoid": (ol.sigmoid, ()),
    "softplus": (ol.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "tanh": (ol.tanh, ()),
    "thresholdedrelu": (lambda x, alpha: ol.where(x > alpha, x, 0), (1,)),
}


def _activations(node: Node, names: list[str]) -> list[Activation]:
    """Look up activations by name, handing out the node's alphas and betas in order."""
    given = iter(node["activation_alpha"] or []), iter(node["activation_beta"] or [])

    def bound(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            node.fail(f"there is no activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        settings = [next(each, default) for each, default in zip(given, defaults, strict=False)]
        return lambda x: function(x, *settings)

    return list(map(bound, names))


@dataclass
class _Cell:
    """One direction's weights. The methods `rnn`, `gru` and `lstm` compute one iteration."""

    node: Node
    weights: tuple[ol.Value, ol.Value]  # Indexed by _INPUT and _HIDDEN, as are the biases.
    biases: list[ol.Value] | tuple[None, None]
    peepholes: list[ol.Value] | None
    activations: list[Activation]

    def _gates(self, side: int, x: ol.Value, count: int) -> list[ol.Value]:
        """Apply the _INPUT or _HIDDEN linear map, and split the result into `count` gates."""
        return ol.split(ol.linear(x, self.weights[side], self.biases[side]), count, -1)

    def _activate(self, which: int, x: ol.Value) -> ol.Value:
        """Clip `x` if the node asks for that, and apply activation number `which`."""
        limit = self.node["clip"]
        return self.activations[which](x if limit is None else ol.clip(x, -limit, limit))

    def rnn(self, x: ol.Value, h: ol.Value) -> list[ol.Value]:
        return [self._activate(0, self._gates(_INPUT, x, 1)[0] + self._gates(_HIDDEN, h, 1)[0])]

    def gru(self, x: ol.Value, h: ol.Value) -> list[ol.Value]:
        x_update, x_reset, x_new = self._gates(_INPUT, x, 3)
        h_update, h_reset, h_new = self._gates(_HIDDEN, h, 3)
        update = self._activate(0, x_update + h_update)
        reset = self._activate(0, x_reset + h_reset)
        if self.node["linear_before_reset"]:
            h_new = reset * h_new
        else:
            _, _, h_new = self._gates(_HIDDEN, reset * h, 3)
        return [(1 - update) * self._activate(1, x_new + h_new) + update * h]

    def lstm(self, x: ol.Value, h: ol.Value, c: ol.Value) -> list[ol.Value]:
        # ONNX orders the gates as input, output, forget and cell.
        sums = list(map(ol.add, self._gates(_INPUT, x, 4), self._gates(_HIDDEN, h, 4)))

        def gate(index: int, c: ol.Value) -> ol.Value:
            peeped = sums[index] + self.peepholes[index] * c if self.peepholes else sums[index]
            return self._activate(0, peeped)

        input_gate = gate(0, c)
        forget_gate = 1 - input_gate if self.node["input_forget"] else gate(2, c)
        c = forget_gate * c + input_gate * self._activate(1, sums[3])
        return [gate(1, c) * self.activations[2](c), c]


def _scan_cell(
    cell: _Cell, x: ol.Value, states: list[ol.Value], *, reverse: bool
) -> tuple[ol.Value, list[ol.Value]]:
    """Run a cell along `x`, [time, batch, features], and return its outputs and final states."""
    node = cell.node
    cell_function = getattr(cell, node.op_type.lower())

    def iteration(old: list[ol.Value], sliced: list[ol.Value]) -> tuple[Any, Any]:
        new = cell_function(sliced[0], *old)
        if len(sliced) == 1:
            return new, new[0]
        # Past a sample's length, its state stays as it is and its output is zero.
        where_in_sequence = functools.partial(ol.where, sliced[1])
        return list(map(where_in_sequence, new, old)), where_in_sequence(new[0], 0)

    sequences = [x]
    if node.has_input(LENGTHS):
        lengths = cast(node.value(LENGTHS), "int64")
        sequences.append(node.iota(x.shape[0], 0, 3) < lengths[:, None])
    states, output = ol.scan(iteration, states, sequences, reverse=reverse)
    return output, states


def _import_as_scan(
    node: Node, x: ol.Value, states: list[ol.Value | None], names: list[str]
) -> list[ol.Value]:
    """Import the layer as one scan for each direction, with the activations `names`."""
    input_weights, hidden_weights = node.value(W), node.value(R)
    biases, peepholes = node.optional_value(B), node.optional_value(PEEPHOLES)
    activations = _activations(node, names)
    activations_per_direction = len(_DEFAULT_ACTIVATIONS[node.op_type])
    (directions,) = node.require_static(input_weights.shape[:1])
    outputs, final_states = [], []
    for i in range(directions):
        cell = _Cell(
            node=node,
            biases=(None, None) if biases is None else ol.split(biases[i], 2),
            peepholes=None if peepholes is None else ol.split(peepholes[i], 3),
            weights=(input_weights[i], hidden_weights[i]),
            activations=activations[i * activations_per_direction :],
        )
        zeros = ol.broadcast_to(node.constant(0, x.dtype), [x.shape[1], hidden_weights.shape[2]])
        initial = [zeros if state is None else state[i] for state in states]
        reverse = i == 1 or node["direction"] == "reverse"
        output, last = _scan_cell(cell, x, initial, reverse=reverse)
        outputs.append(output)
        final_states.append(last)
    return [ol.stack(outputs, 1), *(ol.stack(parts) for parts in zip(*final_states, strict=True))]


def _import_as_layer(
    node: Node, x: ol.Value, states: list[ol.Value | None], directions: int
) -> list[ol.Value]:
    """Import the layer as one `lstm` or `gru` op, putting the gates in Oarlock's order."""
    order = ONNX_GATE_INDEX[node.op_type]

    def reordered(stacked: ol.Value) -> ol.Value:
        gates = ol.split(stacked, len(order))
        return ol.concat([gates[index] for index in order])

    settings: dict[str, Any] = {
        "bias": node.has_input(B),
        "batch_first": False,
        "bidirectional": directions == 2,
        "reverse": node["direction"] == "reverse",
    }
    for i, suffix in enumerate(["l0", "l0_reverse"][:directions]):
        parts = {"weight_ih": node.value(W)[i], "weight_hh": node.value(R)[i]}
        if node.has_input(B):
            parts["bias_ih"], parts["bias_hh"] = ol.split(node.value(B)[i], 2)
        settings |= {f"{name}_{suffix}": reordered(part) for name, part in parts.items()}
    if node.op_type == "GRU":
        settings["reset_after"] = bool(node["linear_before_reset"])
    layer: Any = ol.lstm if node.op_type == "LSTM" else ol.gru
    output, *final_states = layer(x, *states, node.optional_value(LENGTHS), **settings)
    if directions == 1:
        return [ol.expand_dims(output, 1), *final_states]
    return [ol.stack(ol.split(output, 2, -1), 1), *final_states]


@importer("RNN", "GRU", "LSTM", foldable=False, upcasts=True)
def recurrent(node: Node) -> Results:
    def swap_layout(x: ol.Value) -> ol.Value:
        """Convert between time-major and the node's layout, in which 1 means batch-first."""
        order = [1, 0, 2] if x.ndim == 3 else [2, 0, 1, 3]
        return ol.transpose(x, order) if node["layout"] else x

    directions = node.choose("direction", {"forward": 1, "reverse": 1, "bidirectional": 2})
    x = swap_layout(node.value(X))
    defaults = _DEFAULT_ACTIVATIONS[node.op_type] * directions
    indices = [H, C] if node.op_type == "LSTM" else [H]
    states = [swap_layout(node.value(i)) if node.has_input(i) else None for i in indices]
    names = node["activations"] or defaults
    has_extras = node.has_input(PEEPHOLES) or node["input_forget"] or node["clip"] is not None
    if node.op_type in ONNX_GATE_INDEX and names == defaults and not has_extras:
        return list(map(swap_layout, _import_as_layer(node, x, states, directions)))
    return list(map(swap_layout, _import_as_scan(node, x, states, names)))
