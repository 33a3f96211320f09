"""The table of importers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.tensors import TensorOrSequence

# One for each output. Those that the node does not ask for may be None, or left off the end.
Results: TypeAlias = "TensorOrSequence | Sequence[TensorOrSequence | None]"
Importer: TypeAlias = "Callable[[Node], Results]"
_R = TypeVar("_R", bound=Importer)

IMPORTERS: dict[str, Importer] = {}
# The operators whose rules must run even when every input is known.
NEVER_FOLDED: set[str] = set()
# The operators whose rules see half types as float32. Their results are rounded once, at the end.
UPCASTING: set[str] = set()


def importer(*op_types: str, foldable: bool = True, upcasts: bool = False) -> Callable[[_R], _R]:
    """Make a function the rule for some operators, in all their versions from opset 11."""

    def register(function: _R) -> _R:
        IMPORTERS.update(dict.fromkeys(op_types, function))
        NEVER_FOLDED.update(() if foldable else op_types)
        UPCASTING.update(op_types if upcasts else ())
        return function

    return register
