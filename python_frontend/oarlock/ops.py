"""The op functions, generated from the library's op registry. `oarlock` exports them all."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from oarlock import _build, _registry
from oarlock._errors import ArgumentError


def _signature(schema: _registry.Schema) -> inspect.Signature:
    def parameter(argument: _registry.Argument, kind: Any) -> inspect.Parameter:
        default = inspect.Parameter.empty if argument.required else argument.default
        return inspect.Parameter(
            argument.name, kind, default=default, annotation=argument.annotation
        )

    parameters = [parameter(a, inspect.Parameter.POSITIONAL_OR_KEYWORD) for a in schema.positional]
    parameters += [parameter(a, inspect.Parameter.KEYWORD_ONLY) for a in schema.keywords]
    return inspect.Signature(parameters, return_annotation=schema.returns(optional_outputs=False))


def _function(schema: _registry.Schema) -> Callable[..., Any]:
    def function(*arguments: Any, **keywords: Any) -> Any:
        return _build.call(schema, arguments, keywords)

    function.__name__ = function.__qualname__ = schema.type
    function.__doc__ = schema.docstring()
    function.__signature__ = _signature(schema)  # type: ignore[attr-defined]
    return function


def __dir__() -> list[str]:
    return [schema.type for schema in _registry.function_schemas()]


def __getattr__(name: str) -> object:
    """Generate a function on first use. Generating all would make the import 50% slower."""
    if name == "__all__":
        return __dir__()
    try:
        globals()[name] = _function(_registry.schema_of(name))
    except ArgumentError as error:
        raise AttributeError(f"oarlock has no attribute {name!r}: {error}") from None
    return globals()[name]
