"""The table of importers. An importer is a function that turns one ONNX node into ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.tensors import TensorOrSequence

# An importer returns a result for each output of its node. An output that the node does not ask
# for may be None, or be left off the end.
Results: TypeAlias = "TensorOrSequence | Sequence[TensorOrSequence | None]"
_F = TypeVar("_F", bound="Callable[[Node], Results]")


@dataclass(frozen=True)
class Importer:
    """An entry of the table. The `importer` decorator describes the fields."""

    function: Callable[[Node], Results]
    foldable: bool
    upcasts: bool
    accepts: Callable[[Node], bool]


IMPORTERS: dict[str, Importer] = {}  # By operator type.


def importer(
    *op_types: str,
    foldable: bool = True,
    upcasts: bool = False,
    accepts: Callable[[Node], bool] = lambda _: True,
) -> Callable[[_F], _F]:
    """Register a function as the importer of some operators, in every supported opset.

    Args:
        op_types: The operators' names in ONNX.
        foldable: Whether a node whose inputs are all static may be computed at load time.
        upcasts: Whether the function gets inputs of half types as float32. Its results are then
            rounded to the half type once, after it returns.
        accepts: Says whether the function takes a node. Any other node is inlined as the function
            that ONNX defines its operator by.
    """

    def register(function: _F) -> _F:
        for op_type in op_types:
            IMPORTERS[op_type] = Importer(
                function, foldable=foldable, upcasts=upcasts, accepts=accepts
            )
        return function

    return register
