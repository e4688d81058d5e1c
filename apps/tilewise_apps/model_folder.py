"""The folder of prepared models, which `tilewise serve` takes as it is."""

import fcntl
import json
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tilewise_apps.application import Application, Workbench
from tilewise_apps.basics import Record, note
from tilewise_apps.program import serving
from tilewise_apps.service import ABOUT_VERSION, Service

Kind = type[Application]


def default_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TILEWISE_CACHE") or caches / "tilewise") / "apps"


def own_models(kind: Kind) -> list[str]:
    """The last marks the others as complete."""
    return [*kind.models, f"{kind.name}-about"]


def with_needs(kinds: Iterable[Kind]) -> list[Kind]:
    return list(dict.fromkeys(each for kind in kinds for each in (*kind.needs, kind)))


def write_about(about: Record, path: Path) -> None:
    from tilewise_apps.graphs import lookup_of_text

    lookup_of_text(json.dumps(about | {"version": ABOUT_VERSION}), path)


class ModelFolder:
    def __init__(self, path: Path, *flags: object) -> None:
        """The flags are for its servers."""
        self.path, self.flags = path.absolute(), flags
        self.opening: Record = {}
        """What the latest of them said as it opened."""

    def file_of(self, model: str) -> Path:
        return self.path / f"{model}.onnx"

    def has(self, kind: Kind) -> bool:
        return all(self.file_of(model).exists() for model in own_models(kind))

    def provide(self, kinds: Iterable[Kind]) -> None:
        for kind in with_needs(kinds):
            if not self.has(kind):
                self.prepare(kind)

    def prepare(self, kind: Kind, source: str | None = None, detector: Path | None = None) -> None:
        """The old models stay until the new ones are made."""
        self.provide(kind.needs)
        note(f"preparing {kind.name} in {self.path}")
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".preparing-", dir=self.path) as name:
            bench = Workbench(
                Path(name), source, detector, self.flags, lambda: self.serve(kind.needs)
            )
            files = [bench.folder / f"{model}.onnx" for model in own_models(kind)]
            write_about(kind.prepare(bench), files[-1])
            with (self.path / ".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                (self.path / files[-1].name).unlink(missing_ok=True)
                for file in files:
                    with file.open("rb") as written:
                        os.fsync(written.fileno())
                    file.replace(self.path / file.name)

    @contextmanager
    def serve(self, kinds: Iterable[Kind], configs: Mapping[str, str] = {}) -> Iterator[Service]:
        """On loopback, with only what these applications need. The configs are by model."""
        kinds, token = with_needs(kinds), secrets.token_hex()
        self.provide(kinds)
        configs = {model: kind.config for kind in kinds for model in kind.models} | dict(configs)
        with tempfile.TemporaryDirectory() as name:
            for model in (model for kind in kinds for model in own_models(kind)):
                Path(name, model, "1").mkdir(parents=True)
                Path(name, model, "1", "model.onnx").symlink_to(self.file_of(model))
                if configs.get(model):
                    Path(name, model, "config.pbtxt").write_text(configs[model])
            with serving(Path(name), token, *self.flags) as self.opening:
                yield Service(self.opening["url"], token)
