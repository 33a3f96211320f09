"""python -m oarlock.onnx: between ONNX files and the files of the `oarlock` command."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import oarlock as ol
from oarlock.onnx import export, load

PROGRAM, WEIGHTS = "program.pbtxt", "weights.safetensors"


def _import(arguments: argparse.Namespace) -> None:
    paths = arguments.out / PROGRAM, arguments.out / WEIGHTS
    for path in paths:
        if path.exists() and not arguments.overwrite:
            raise ol.FileError(f"{path} exists; choose another --out, or pass --overwrite")
    program, state = load(arguments.model, outputs=arguments.output, frozen=arguments.freeze)
    arguments.out.mkdir(parents=True, exist_ok=True)
    ol.Executor(program, state=state, threads=1).save(paths[1])
    program.save(paths[0])
    print(*paths, sep="\n")


def _export(arguments: argparse.Namespace) -> None:
    executor = ol.Executor(ol.load(arguments.run / PROGRAM), threads=1)
    name = "best.safetensors" if arguments.best else "checkpoint.safetensors"
    executor.load_weights(arguments.run / name)
    export(executor, arguments.out, arguments.output)
    print(arguments.out)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m oarlock.onnx", description="ONNX files in and out.")
    commands = parser.add_subparsers(required=True)
    output = "a value to keep in place of the model's own outputs; may be repeated"

    command = commands.add_parser("import", help=f"turn an ONNX file into {PROGRAM} and {WEIGHTS}")
    command.set_defaults(function=_import)
    command.add_argument("model", type=Path, metavar="MODEL.onnx")
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument("--output", action="append", metavar="NAME", help=output)
    command.add_argument(
        "--freeze",
        action="append",
        default=[],
        metavar="PATTERN",
        help="weights that are not to be trained, as a shell pattern; may be repeated",
    )
    command.add_argument("--overwrite", action="store_true", help="replace the files in DIR")

    command = commands.add_parser("export", help="write what `oarlock train` made as an ONNX file")
    command.set_defaults(function=_export)
    command.add_argument("run", type=Path, metavar="DIR")
    command.add_argument("--out", type=Path, required=True, metavar="MODEL.onnx")
    command.add_argument("--output", action="append", metavar="NAME", help=output)
    command.add_argument("--best", action="store_true", help="take the best checkpoint")
    return parser


def main(words: list[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    try:
        arguments.function(arguments)
    except (ol.Error, OSError) as error:
        print(f"oarlock.onnx: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
