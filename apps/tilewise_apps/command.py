"""The subcommands of `tilewise-apps`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import regex

from tilewise_apps.application import Application
from tilewise_apps.basics import Problem, Record, note, printable
from tilewise_apps.catalogue import APPLICATIONS, WORKLOADS
from tilewise_apps.faces import Faces
from tilewise_apps.model_folder import ModelFolder, default_folder
from tilewise_apps.photos import photos_by_name
from tilewise_apps.service import Service
from tilewise_apps.texts import decoded

JSON_VERSION = 1
SERVER_FLAGS = ("memory", "threads", "device")

Given = argparse.Namespace


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tilewise-apps: error: {message}; see {self.prog} --help\n")


def folder_of(given: Given) -> ModelFolder:
    flags = [f"--{name}={value}" for name in SERVER_FLAGS if (value := getattr(given, name))]
    return ModelFolder(given.models or default_folder(), *flags)


@contextmanager
def opened(given: Given) -> Iterator[Application]:
    kind = APPLICATIONS[given.application]
    if given.server is None:
        with folder_of(given).serve([kind]) as service:
            yield kind(service)
        return
    if unused := [name for name in ("models", *SERVER_FLAGS) if getattr(given, name)]:
        given.parser.error(f"--{unused[0]} is for a local server; leave it out, or --server")
    yield kind(Service(given.server, os.environ.get("TILEWISE_TOKEN", "").strip()))


def show(words: str) -> None:
    if words:
        print(printable(words, sys.stdout), flush=True)


def show_json(record: Record) -> None:
    print(json.dumps({"version": JSON_VERSION, **record}))


def inputs_of(given: Given) -> list[tuple[str, Any]]:
    """Each with its name."""
    if "files" in given:
        return [(str(path), path) for path in given.files]
    if given.file:
        return [(str(given.file), decoded(given.file.read_bytes(), given.file))]
    content = sys.stdin.buffer.read() if given.text is None else os.fsencode(given.text)
    return [("", decoded(content, "the text"))]


def apply(given: Given) -> int:
    """One bad file does not stop the rest."""
    inputs, results = inputs_of(given), []
    people = photos_by_name(given.people) if "people" in given else {}
    with opened(given) as application:
        if isinstance(application, Faces):
            application.enrol(people, given.similarity)
        for name, each in inputs:
            try:
                findings, error = application(each), None
            except Problem as problem:
                note(f"error: {problem}")
                findings, error = [], str(problem)
            results.append({"input": name, "findings": findings, "error": error})
            if not (given.json or error):
                show((f"{name}:\n" if len(inputs) > 1 else "") + application.describe(findings))
    if given.json:
        show_json({"results": results})
    return int(any(result["error"] for result in results))


def prepare(given: Given) -> int:
    folder = folder_of(given)
    if given.application is None and given.source:
        given.parser.error("--source is for one application; name it")
    if given.application != "faces" and given.detector:
        given.parser.error("--detector is for faces")
    if given.application:
        folder.prepare(APPLICATIONS[given.application], given.source, given.detector)
    else:
        folder.provide(APPLICATIONS.values())
    show(f"Ready. To share them: tilewise serve {folder.path}")
    return 0


def score(given: Given) -> int:
    given.data.stat()
    with opened(given) as application:
        figures = application.score(given.data)
    if given.json:
        show_json(figures)
    else:
        show("\n".join(f"{name.replace('_', ' ')}: {round(x, 4):g}" for name, x in figures.items()))
    return 0


def benchmark(given: Given) -> int:
    from tilewise_apps.benchmark import Grid, run_benchmark

    if (given.folder / "measured.json").exists() and not given.overwrite:
        raise Problem(f"{given.folder}: it has measurements; pass --overwrite to replace them")
    grid = Grid(given.batches, given.instances, given.seconds)
    workloads = {name: WORKLOADS[name] for name in given.workload or WORKLOADS}
    run_benchmark(folder_of(given), workloads, grid, given.folder)
    return 0


def counts(words: str) -> list[int]:
    if not regex.fullmatch(r"(?:[1-9]\d?(?:,|$))+", words):
        raise argparse.ArgumentTypeError("give numbers from 1 to 99, such as 1,4")
    return sorted({int(word) for word in words.split(",") if word})


def add_command(commands: Any, name: str, summary: Any, run: Any, is_client: bool) -> Any:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.set_defaults(run=run, parser=parser)
    add = parser.add_argument
    add("--models", type=Path, metavar="DIR", help=f"their folder (default: {default_folder()})")
    for flag in SERVER_FLAGS:
        add(f"--{flag}", help="of the local server, as for `tilewise serve`")
    if is_client:
        add("--server", metavar="URL", help="use this one, with $TILEWISE_TOKEN, and start none")
        add("--json", action="store_true", help="print the result as one JSON object")
    return parser


def add_application(commands: Any, kind: type[Application]) -> None:
    parser = add_command(commands, kind.name, kind.__doc__, apply, True)
    parser.set_defaults(application=kind.name)
    if kind.takes == "TEXT":
        either = parser.add_mutually_exclusive_group()
        either.add_argument("text", nargs="?", metavar="TEXT", help="default: standard input")
        either.add_argument("--file", type=Path, help="read the text from this")
    else:
        parser.add_argument("files", nargs="+", type=Path, metavar=kind.takes)
    if kind is Faces:
        words = "with a folder of photos for each person, under that person's name"
        parser.add_argument("--people", required=True, type=Path, metavar="DIR", help=words)
        parser.add_argument("--similarity", type=float, help="the least that counts as a match")


def parser_of_all() -> Parser:
    root = Parser("tilewise-apps", description="Seven applications on `tilewise serve`.")
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    kinds = APPLICATIONS.values()
    for kind in kinds:
        add_application(commands, kind)

    parser = add_command(commands, "prepare", "Download or train the models", prepare, False)
    parser.add_argument("application", nargs="?", choices=APPLICATIONS, help="default: all missing")
    parser.add_argument("--source", help="your own model or data")
    parser.add_argument("--detector", type=Path, metavar="FILE", help="your own YuNet, for faces")
    parser.epilog = "--source is, for\n" + "\n".join(f"  {k.name}: {k.source_help}" for k in kinds)

    parser = add_command(commands, "score", "Score an application on labelled data", score, True)
    parser.add_argument("application", choices=APPLICATIONS)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.epilog = "DATA is, for\n" + "\n".join(f"  {k.name}: {k.score_help}" for k in kinds)

    summary = "Measure a local server under each workload, for `tilewise capacity`"
    add = add_command(commands, "benchmark", summary, benchmark, False).add_argument
    add("folder", type=Path, metavar="FOLDER", help="for measured.json and prices.toml")
    add("--workload", action="append", choices=WORKLOADS, help="repeat for more (default: all)")
    add("--batches", type=counts, default="1,4,16", help="queries in a batch (default: 1,4,16)")
    add("--instances", type=counts, default="1,2", help="of each model (default: 1,2)")
    add("--seconds", type=float, default=3, help="the least for a trial (default: 3)")
    add("--overwrite", action="store_true", help="replace earlier measurements")
    return root


def run(arguments: list[str]) -> int:
    given = parser_of_all().parse_args(arguments)
    try:
        return int(given.run(given))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        note(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except Problem as problem:
        note(f"error: {problem}")
    return 1
