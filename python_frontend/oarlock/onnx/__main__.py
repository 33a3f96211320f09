"""python -m oarlock.onnx: between ONNX files and the files of the `oarlock` command."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path

import oarlock as ol
from oarlock._errors import printable
from oarlock.onnx import export, load

PROGRAM, WEIGHTS, BEST = "program.pbtxt", "weights.safetensors", "best.safetensors"


def _tell(message: object, *_: object, **__: object) -> None:
    print("oarlock.onnx:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def _import(arguments: argparse.Namespace) -> None:
    paths = arguments.out / PROGRAM, arguments.out / WEIGHTS
    for path in paths:
        if path.exists() and not arguments.overwrite:
            raise ol.FileError(f"{path} exists; choose another --out, or pass --overwrite")
    program, state = load(arguments.model, outputs=arguments.output, frozen=arguments.freeze)
    executor = ol.Executor(program, state=state, threads=1, world_size=1)
    for path in paths:
        executor._check_output(path)
    arguments.out.mkdir(parents=True, exist_ok=True)
    executor.save(paths[1])
    program.save(paths[0])
    print(*paths, sep="\n")
    if trained := ", ".join(printable(parameter.name) for parameter in program.parameters()):
        _tell(f"these weights will be trained, unless --freeze names them: {trained}")


def _checkpoint(arguments: argparse.Namespace) -> str:
    run: Path = arguments.run
    checkpoint = ol.find_checkpoint(run, last=arguments.last)
    if (arguments.best or arguments.last) and not run.is_dir():
        raise ol.ArgumentError(f"{'--best' if arguments.best else '--last'} needs a run's folder")
    if arguments.best and Path(checkpoint).name != BEST:
        raise ol.FileError(
            f"{run} holds no best checkpoint, which a run keeps if it has evaluation data"
        )
    return checkpoint


def _export(arguments: argparse.Namespace) -> None:
    checkpoint, model = _checkpoint(arguments), arguments.run / PROGRAM
    program = ol.load(model) if model.exists() else ol.load_checkpoint(checkpoint)
    executor = ol.Executor(program, threads=1, world_size=1)
    executor.load(checkpoint)
    out = Path("/dev/stdout" if arguments.out == "-" else arguments.out)
    export(executor, out, arguments.output)
    if not _is_standard_output(out):
        print(out)


def _is_standard_output(path: Path) -> bool:
    return os.path.samestat(path.stat(), os.fstat(1))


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
    command.add_argument("run", type=Path, metavar="RUN", help="a run's folder, or a checkpoint")
    command.add_argument("--out", required=True, metavar="MODEL.onnx", help="- is standard output")
    command.add_argument("--output", action="append", metavar="NAME", help=output)
    which = command.add_mutually_exclusive_group()
    which.add_argument("--last", action="store_true", help="take the last checkpoint, not the best")
    which.add_argument("--best", action="store_true", help="fail if there is no best checkpoint")
    return parser


def main(words: list[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _tell
            arguments.function(arguments)
    except (ol.Error, OSError) as error:
        _tell(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
