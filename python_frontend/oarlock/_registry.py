"""The library's op types, as Python functions: their parameters, docstrings and stubs."""

from __future__ import annotations

import json
import textwrap
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from oarlock._library import encode_optional, lib, text_from
from oarlock._structs import OAR_OPS_JSON

Description = dict[str, Any]  # As oar_ops_describe() gives it.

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
        return f"{self.name}: {self.annotation}{'' if self.required else f' = {self.default!r}'}"


class Schema:
    """One op type. Its function takes the inputs, then the attributes, then keywords.

    An input and an attribute of one name are one argument, which is the input if it is a tensor.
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
        operands = [self._operand(self.inputs[name]) for name in self.operands]
        attributes = [a for name, a in self.attributes.items() if name not in self.operands]
        arguments = operands + [self._attribute(attribute) for attribute in attributes]
        for i in range(1, len(arguments)):  # After one default, Python wants one for each.
            if arguments[i].required and not arguments[i - 1].required:
                annotation = f"{arguments[i].annotation} | None"
                arguments[i] = replace(arguments[i], annotation=annotation, required=False)
        return arguments

    @cached_property
    def keywords(self) -> list[Argument]:
        keywords = [
            Argument(f"return_{port['name']}", "bool", "Whether to return it too.", default=False)
            for port in self.outputs
            if port["use"] == "optional"
        ]
        summary = f"Of the op and its first output. By default {self.type}_0, and so on."
        keywords.append(Argument("name", "str | None", summary))
        if self.is_layer:
            summary = "Whether to use the parameters of the earlier layer of this name."
            keywords.append(Argument("reuse", "bool", summary, default=False))
        if all(self.inputs[name]["use"] == "optional" for name in self.operands):
            summary = "Where to add the op. By default, the one that this thread last built on."
            keywords.append(Argument("program", "Program | None", summary))
        return keywords

    def _operand(self, port: Description) -> Argument:
        name, summary = port["name"], f"A tensor of {_either(port['dtypes'])}."
        if port["use"] == "variadic":
            return Argument(name, "Sequence[Operand]", f"Each: {summary.lower()}", required=True)
        if attribute := self.attributes.get(name):
            summary = f"{summary} Or: {attribute['summary'].lower()}"
            return Argument(name, "Operand | None", summary, default=attribute["default"])
        required = port["use"] == "required"
        return Argument(name, "Operand" if required else "Operand | None", summary, required)

    def _attribute(self, attribute: Description) -> Argument:
        name, default, summary = attribute["name"], attribute["default"], attribute["summary"] or ""
        annotations = _SETTING_ANNOTATIONS if name in self.inputs else _ANNOTATIONS
        annotation = annotations[attribute["type"]]
        if choices := attribute.get("choices"):
            summary += f" One of {_either([repr(choice) for choice in choices])}."
            annotation = "DTypeLike" if name == "dtype" else f"Literal{choices}"
        if (self.type, name) == ("split", "sections"):
            annotation += " | Sequence[int]"
        if default is None and not attribute["required"]:
            annotation += " | None"
        elif default is not None and attribute["type"] == "float":
            default = float(default)  # Which may be spelt "inf".
        return Argument(name, annotation, summary, attribute["required"], default)

    def returns(self, *, optional_outputs: bool) -> str:
        """The annotation of the function's result."""
        uses = [port["use"] for port in self.outputs]
        count = len(uses) if optional_outputs else uses.count("required")
        if "variadic" in uses:
            return "list[Value]"
        return {0: "Update", 1: "Value"}.get(count, f"tuple[{', '.join(['Value'] * count)}]")

    def docstring(self) -> str:
        summary = self.description["summary"]
        if reason := self.description["no_gradient"]:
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
    """One op type, or all that are registered now."""
    text = text_from(lib.oar_ops_describe, encode_optional(op_type), OAR_OPS_JSON)
    return [Schema(description) for description in json.loads(text)]


def function_schemas() -> list[Schema]:
    """The op types that get a function of their name. The others' take functions: see _control."""
    return [s for s in describe() if s.type not in {"if", "while", "scan", "vjp", "recompute"}]


@cache
def schema_of(op_type: str) -> Schema:
    return describe(op_type)[0]
