"""The `python -m oarlock.onnx` command, which converts ONNX files for and from `oarlock train`."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path

import oarlock as ol
from oarlock._errors import printable
from oarlock.onnx import export, load

PROGRAM = "program.pbtxt"
WEIGHTS = "weights.safetensors"
BEST = "best.safetensors"


def _print_message(message: object, *_: object, **__: object) -> None:
    """Print to standard error. The extra arguments let this replace `warnings.showwarning`."""
    print("oarlock.onnx:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)


def _import(arguments: argparse.Namespace) -> None:
    """Write an ONNX model as a model file and a weights file."""
    program_path, weights_path = arguments.out / PROGRAM, arguments.out / WEIGHTS
    paths = program_path, weights_path
    for path in paths:
        if path.exists() and not arguments.overwrite:
            raise ol.FileError(f"{path} exists; choose another --out, or pass --overwrite")
    program, state = load(arguments.model, outputs=arguments.output, frozen=arguments.freeze)
    executor = ol.Executor(program, state=state, threads=1, world_size=1)
    for path in paths:
        executor._check_output(path)
    arguments.out.mkdir(parents=True, exist_ok=True)
    executor.save(weights_path)
    program.save(program_path)
    print(*paths, sep="\n")
    if trained := ", ".join(printable(parameter.name) for parameter in program.parameters()):
        _print_message(f"these weights will be trained, unless --freeze names them: {trained}")


def _checkpoint(arguments: argparse.Namespace) -> str:
    """Return the path of the checkpoint that `export` was asked for."""
    run: Path = arguments.run
    checkpoint = ol.find_checkpoint(run, last=arguments.last)
    if (arguments.best or arguments.last) and not run.is_dir():
        raise ol.ArgumentError(f"{'--best' if arguments.best else '--last'} needs a run's folder")
    if arguments.best and Path(checkpoint).name != BEST:
        raise ol.FileError(
            f"{run} holds no best checkpoint; a run keeps one only if it has evaluation data"
        )
    return checkpoint


def _export(arguments: argparse.Namespace) -> None:
    """Write a run's model, with the weights of one of its checkpoints, as an ONNX file."""
    checkpoint = _checkpoint(arguments)
    program_path = arguments.run / PROGRAM
    program = ol.load(program_path) if program_path.exists() else ol.load_checkpoint(checkpoint)
    executor = ol.Executor(program, threads=1, world_size=1)
    executor.load(checkpoint)
    out = Path("/dev/stdout" if arguments.out == "-" else arguments.out)
    export(executor, out, arguments.output)
    if not _is_standard_output(out):
        print(out)


def _is_standard_output(path: Path) -> bool:
    return os.path.samestat(path.stat(), os.fstat(1))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m oarlock.onnx", description="Import and export ONNX models."
    )
    commands = parser.add_subparsers(required=True)
    output_help = "a value to keep in place of the model's own outputs; may be repeated"

    command = commands.add_parser("import", help=f"turn an ONNX file into {PROGRAM} and {WEIGHTS}")
    command.set_defaults(function=_import)
    command.add_argument("model", type=Path, metavar="MODEL.onnx")
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument("--output", action="append", metavar="NAME", help=output_help)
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
    command.add_argument("--output", action="append", metavar="NAME", help=output_help)
    which = command.add_mutually_exclusive_group()
    which.add_argument("--last", action="store_true", help="take the last checkpoint, not the best")
    which.add_argument("--best", action="store_true", help="fail if there is no best checkpoint")
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_message
            arguments.function(arguments)
    except (ol.Error, OSError) as error:
        _print_message(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
