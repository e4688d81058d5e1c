from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from tilewise_apps.basics import Record
from tilewise_apps.service import Service


@dataclass
class Workbench:
    """Where an application's models are made."""

    folder: Path
    """It is empty, and takes a NAME.onnx for each model."""
    source: str | None
    """The user's own model or training data."""
    detector: Path | None
    flags: tuple[object, ...]
    """The resources, as `tilewise` takes them."""
    serve_needs: Callable[[], AbstractContextManager[Service]]


class Application(ABC):
    """Turns a user's input into tensors for a server, and its answers into a result."""

    name: ClassVar[str]
    models: ClassVar[tuple[str, ...]]
    needs: ClassVar[tuple[type["Application"], ...]] = ()
    config: ClassVar[str] = ""
    """The config.pbtxt of its models."""
    takes: ClassVar[str]
    """TEXT, or a kind of file."""
    is_timed_whole: ClassVar[bool] = True
    """Its models do as much work for random values as for real ones."""
    source_help: ClassVar[str]
    score_help: ClassVar[str]

    def __init__(self, service: Service) -> None:
        self.service = service
        self.about = service.about(self.name)

    @classmethod
    @abstractmethod
    def prepare(cls, bench: Workbench) -> Record:
        """Makes the models, and returns what a client must know about them."""

    @abstractmethod
    def __call__(self, given: Any) -> list[Record]:
        """What it finds in a text, or in the file at a path."""

    @abstractmethod
    def describe(self, findings: list[Record]) -> str: ...

    @abstractmethod
    def score(self, data: Path) -> dict[str, float]: ...

    @abstractmethod
    def usual_query(self, folder: Path) -> Callable[[], object]:
        """For the benchmark. It may keep files in the folder."""
