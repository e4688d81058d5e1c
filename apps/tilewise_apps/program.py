"""Runs the `tilewise` command."""

import json
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewise_apps.basics import Problem, Record


def command(*words: object) -> list[str]:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not (program := shutil.which("tilewise", path=folders)):
        raise Problem("the tilewise command is missing; put it on the PATH")
    return [program, *map(str, words), "--json"]


def complaint(errors: str) -> Problem:
    return Problem(errors.strip().rpartition("\n")[2].removeprefix("tilewise: error: "))


def tilewise(*words: object, token: str = "") -> Record:
    environment = os.environ | {"TILEWISE_TOKEN": token}
    done = subprocess.run(command(*words), capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        raise complaint(done.stderr)
    report: Record = json.loads(done.stdout)
    return report


@contextmanager
def serving(folder: Path, token: str, *flags: object) -> Iterator[Record]:
    """Gives what the server says as it opens. The token keeps a machine's other users out."""
    words = command("serve", folder, "--http-port", 0, "--grpc-port", 0, *flags)
    if setpriv := shutil.which("setpriv"):  # It then ends even if this process is killed.
        words = [setpriv, "--pdeathsig", "TERM", *words]
    environment = os.environ | {"TILEWISE_TOKEN": token}
    with (
        tempfile.TemporaryFile("a+") as errors,
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, env=environment) as server,
    ):
        try:
            if not (line := server.stdout and server.stdout.readline()):
                errors.seek(0)
                raise complaint(errors.read() or "the server ended as it started")
            yield json.loads(line)
        finally:
            server.terminate()
