"""Turns `bazel aquery --output=jsonproto` into compile_commands.json, for clang-tidy and editors.

Run it at the top of the repository, with Bazel's execution root as the argument.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

FOLDER_FLAGS = ("-iquote", "-isystem", "-I")
# The flags that decide what code the compiler sees. Clang does not know all of GCC's other flags.
KEPT_PREFIXES = ("-std=", "-D", "-U", "-m", "-O")


def clang_flags(arguments: list[str], execution_root: Path) -> Iterator[str]:
    rest = iter(arguments)
    for argument in rest:
        flag = next((flag for flag in FOLDER_FLAGS if argument.startswith(flag)), None)
        if flag:
            folder = argument.removeprefix(flag) or next(rest)
            is_in_execution_root = folder.startswith(("bazel-out/", "external/"))
            yield from (flag, str(execution_root / folder) if is_in_execution_root else folder)
        elif argument.startswith(KEPT_PREFIXES):
            yield argument


def main() -> None:
    execution_root = Path(sys.argv[1])
    commands = {}
    for action in json.load(sys.stdin)["actions"]:
        arguments = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        if source.startswith(("bazel-out/", "external/")):
            continue
        command = ("clang", *clang_flags(arguments, execution_root), "-c", source)
        commands[command] = {"directory": str(Path.cwd()), "file": source, "arguments": command}
    json.dump(list(commands.values()), sys.stdout, indent=1)


if __name__ == "__main__":
    main()
