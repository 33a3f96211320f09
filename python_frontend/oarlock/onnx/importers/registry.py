"""The table of importers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from oarlock.onnx.importers.node import Node
from oarlock.onnx.importers.tensors import Item

# One for each output. Those that the node does not ask for may be None, or left off the end.
Results: TypeAlias = "Item | Sequence[Item | None]"
Rule: TypeAlias = "Callable[[Node], Results]"
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}
# The operators whose rules must run even when every input is known.
NEVER_FOLDED: set[str] = set()
# The operators whose rules see half types as float32. Their results are rounded once, at the end.
WIDENING: set[str] = set()


def rule(*op_types: str, folds: bool = True, widens: bool = False) -> Callable[[_R], _R]:
    """Make a function the rule for some operators, in all their versions from opset 11."""

    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(op_types, function))
        NEVER_FOLDED.update(() if folds else op_types)
        WIDENING.update(op_types if widens else ())
        return function

    return register
