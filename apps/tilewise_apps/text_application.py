from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path

from tilewise_apps.application import Application
from tilewise_apps.basics import Record
from tilewise_apps.texts import USUAL_SENTENCE, Span, record_of, sentences_of, spans_of


class TextApplication(Application):
    """One that gives each word of a sentence a tag."""

    takes = "TEXT"

    @abstractmethod
    def tags_of(self, sentences: Iterable[Sequence[str]]) -> Iterator[list[str]]: ...

    def spans_of(self, tags: list[str]) -> list[Span]:
        return spans_of(tags)

    def __call__(self, given: str) -> list[Record]:
        sentences, to_tag = tee(sentences_of(given))
        tags = self.tags_of([word[0] for word in sentence] for sentence in to_tag)
        return [
            record_of(sentence, span)
            for sentence, own in zip(sentences, tags, strict=True)
            for span in self.spans_of(own)
        ]

    def describe(self, findings: list[Record]) -> str:
        return "\n".join(f"{each['label']}\t{' '.join(each['text'].split())}" for each in findings)

    def usual_query(self, folder: Path) -> Callable[[], object]:
        return lambda: self(USUAL_SENTENCE)
