"""Reads the library's op registry, and derives each op function's parameters and docstring."""

from __future__ import annotations

import json
import textwrap
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from oarlock._library import encode_optional, lib, text_from
from oarlock._structs import OAR_OPS_JSON

# An op, or one of its inputs, outputs or attributes, in the JSON of oar_ops_describe().
Description = dict[str, Any]

# The Python annotation for each type of attribute.
_ANNOTATIONS = {
    "int": "int",
    "float": "float",
    "bool": "bool",
    "string": "str",
    "ints": "int | Sequence[int]",
    "floats": "float | Sequence[float]",
    "tensor": "ArrayLike",
    "block": "object",
}
# The annotation for an attribute that can also be given as an input.
_SETTING_ANNOTATIONS = {
    "int": "int | Size | Value",
    "float": "float | Value",
    "ints": "int | Size | Value | Sequence[int | Size | Value]",
}


@dataclass(frozen=True)
class Argument:
    """A parameter of an op's function."""

    name: str
    annotation: str
    summary: str
    required: bool = False
    default: object = None

    def __str__(self) -> str:
        declaration = f"{self.name}: {self.annotation}"
        return declaration if self.required else f"{declaration} = {self.default!r}"


class Schema:
    """One op type. Its function takes the operands, then the attributes, then keywords.

    An op's inputs are operands and settings. A setting is an input that overrides the attribute of
    the same name at run time, such as `shape` in `reshape`. An input and an attribute with one name
    share one argument, which goes to the input if it is a tensor.
    """

    def __init__(self, description: Description) -> None:
        self.type: str = description["type"]
        self.description = description
        self.is_layer: bool = description["layer"]
        self.inputs: dict[str, Description] = {p["name"]: p for p in description["inputs"]}
        self.outputs: list[Description] = description["outputs"]
        self.attributes: dict[str, Description] = {a["name"]: a for a in description["attributes"]}
        self.operands = [name for name, port in self.inputs.items() if port["use"] != "setting"]

    @cached_property
    def positional(self) -> list[Argument]:
        """The parameters that can be passed by position."""
        operands = [self._operand(self.inputs[name]) for name in self.operands]
        attributes = [a for name, a in self.attributes.items() if name not in self.operands]
        arguments = operands + [self._attribute(attribute) for attribute in attributes]
        # In Python, every parameter after one with a default needs a default too.
        for i in range(1, len(arguments)):
            if arguments[i].required and not arguments[i - 1].required:
                annotation = f"{arguments[i].annotation} | None"
                arguments[i] = replace(arguments[i], annotation=annotation, required=False)
        return arguments

    @cached_property
    def keywords(self) -> list[Argument]:
        """The keyword-only parameters."""
        keywords = [
            Argument(
                f"return_{port['name']}",
                "bool",
                f"Whether to also return the output `{port['name']}`.",
                default=False,
            )
            for port in self.outputs
            if port["use"] == "optional"
        ]
        summary = f"Names the op and its first output. The default is {self.type}_0, and so on."
        keywords.append(Argument("name", "str | None", summary))
        if self.is_layer:
            summary = "Whether to use the parameters of the earlier layer of this name."
            keywords.append(Argument("reuse", "bool", summary, default=False))
        if all(self.inputs[name]["use"] == "optional" for name in self.operands):
            summary = "The program to add the op to. By default, this thread's latest program."
            keywords.append(Argument("program", "Program | None", summary))
        return keywords

    def _operand(self, port: Description) -> Argument:
        name = port["name"]
        dtypes = _either(port["dtypes"])
        summary = f"A tensor of {dtypes}."
        if port["use"] == "variadic":
            return Argument(name, "Sequence[Operand]", f"Tensors of {dtypes}.", required=True)
        if name in self.attributes:
            attribute = self.attributes[name]
            summary = f"{summary} Or a bool: {attribute['summary'].lower()}"
            return Argument(name, "Operand | None", summary, default=attribute["default"])
        required = port["use"] == "required"
        return Argument(name, "Operand" if required else "Operand | None", summary, required)

    def _attribute(self, attribute: Description) -> Argument:
        name, default, summary = attribute["name"], attribute["default"], attribute["summary"] or ""
        annotations = _SETTING_ANNOTATIONS if name in self.inputs else _ANNOTATIONS
        annotation = annotations[attribute["type"]]
        choices = attribute.get("choices")
        if choices:
            summary += f" One of {_either([repr(choice) for choice in choices])}."
            annotation = "DTypeLike" if name == "dtype" else f"Literal{choices}"
        if (self.type, name) == ("split", "sections"):
            annotation += " | Sequence[int]"
        if default is None and not attribute["required"]:
            annotation += " | None"
        elif default is not None and attribute["type"] == "float":
            default = float(default)  # JSON gives an infinity as the string "inf".
        return Argument(name, annotation, summary, attribute["required"], default)

    def returns(self, *, optional_outputs: bool) -> str:
        """Return the annotation of the function's result, with or without optional outputs."""
        uses = [port["use"] for port in self.outputs]
        count = len(uses) if optional_outputs else uses.count("required")
        if "variadic" in uses:
            return "list[Value]"
        return {0: "Update", 1: "Value"}.get(count, f"tuple[{', '.join(['Value'] * count)}]")

    def docstring(self) -> str:
        summary = self.description["summary"]
        reason = self.description["no_gradient"]
        if reason:
            summary += f" No gradient: {reason}."
        lines = [_fill(summary, ""), "", "Args:"]
        lines += [
            _fill(f"    {a.name}: {a.summary}", " " * 8) for a in self.positional + self.keywords
        ]
        return "\n".join(lines)


def _fill(text: str, indent: str, width: int = 96) -> str:
    return text if len(text) <= width else textwrap.fill(text, width, subsequent_indent=indent)


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}" if len(words) > 1 else words[0]


def describe(op_type: str | None = None) -> list[Schema]:
    """Return the schema of one public op type, or of all that are registered now."""
    text = text_from(lib.oar_ops_describe, encode_optional(op_type), OAR_OPS_JSON)
    return [Schema(description) for description in json.loads(text)]


def function_schemas() -> list[Schema]:
    """Return the ops whose functions are generated. _control.py has those of control flow."""
    return [s for s in describe() if s.type not in {"if", "while", "scan", "recompute"}]


@cache
def schema_of(op_type: str) -> Schema:
    return describe(op_type)[0]
