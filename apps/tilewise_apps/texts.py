"""From a user's text to sentences of words, and from the words' tags back to spans of it."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import regex

from tilewise_apps.basics import Problem, Record

LONGEST_SENTENCE = 200
FIRST_WORDS, LAST_WORDS = ("B-", "S-", "U-"), ("E-", "L-", "S-", "U-")
USUAL_SENTENCE = (
    "After a long week in Lisbon, the two engineers from Siemens flew home and told Maria that "
    "the new bridge would open before the spring."
)
# English, as treebanks divide it.
WORD = regex.compile(
    r"""(?:https?://|www\.) \S{0,2000} [\w/]
      | [\w.+-]{1,64} @ [\w-]{1,64} (?:\.[\w-]+)+
      | (?:Ph\.|\p{L}\.)(?:\p{L}\.)+ | [\w-]{2,64} \. (?:com|org|net|gov|edu|io)\b
      | \b\p{Lu}\.(?=\ \p{Lu}) (?<!\bI\.)
      | \b(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Gen|Sen|Gov|Inc|Corp|Ltd|Co|vs)\.
      | \b(?:Mt|Ft|Lt|Col|Capt|Sgt|Maj|Rev|Rep|Ave|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\.
      | \d+ (?:[.,:/]\d+)+
      | (?i: n['\u2019]t | (?<=\w)['\u2019](?:s|m|d|re|ve|ll) )\b
      | (?: (?!(?i:n['\u2019]t)\b) \w )+ (?: ['\u2019](?!(?i:s|m|d|re|ve|ll)\b) \w+ )?
      | [.!?]+ | -+ | (?![\s\p{C}]) \X""",
    regex.VERBOSE,
)
ENDING = regex.compile(r"[.!?\u3002]+")
CLOSING = regex.compile(r"""["')\]\u2019\u201d]""")

Word: TypeAlias = regex.Match[str]
Span = tuple[int, int, str]
"""Its first word, the one past its last, and its kind."""


def decoded(content: bytes, name: object) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise Problem(f"{name}: byte {error.start} is not UTF-8; save it as that") from error


def read_text(path: Path) -> str:
    """With plain line ends."""
    return str(regex.sub(r"\r+\n?", "\n", decoded(path.read_bytes(), path)))


def sentences_of(text: str) -> Iterator[list[Word]]:
    sentence: list[Word] = []
    has_ended = False
    for word in WORD.finditer(text):
        gap = text[sentence[-1].end() : word.start()] if sentence else ""
        closes = has_ended and not gap and CLOSING.fullmatch(word[0])
        # A full stop within a run of letters ends nothing.
        ends = has_ended and not closes and (gap or sentence[-1][0] != ".")
        if ends or gap.count("\n") > 1 or len(sentence) == LONGEST_SENTENCE:
            yield sentence
            sentence = []
        sentence.append(word)
        has_ended = bool(closes or ENDING.fullmatch(word[0]))
    if sentence:
        yield sentence


def spans_of(tags: Sequence[str]) -> list[Span]:
    """B-, S- and U- begin one. Others go on with an open one of their kind, or begin one too."""
    spans: list[Span] = []
    for i, tag in enumerate(tags):
        kind = regex.sub("^[BIESLU]-", "", tag)
        is_open = spans and spans[-1][1:] == (i, kind) and tags[i - 1][:2] not in LAST_WORDS
        if is_open and tag[:2] not in FIRST_WORDS:
            spans[-1] = (spans[-1][0], i + 1, kind)
        elif tag != "O":
            spans.append((i, i + 1, kind))
    return spans


def record_of(sentence: Sequence[Word], span: Span) -> Record:
    first, past, kind = span
    start, end = sentence[first].start(), sentence[past - 1].end()
    return {"text": sentence[first].string[start:end], "label": kind, "start": start, "end": end}


def span_scores(true: Sequence[Sequence[str]], found: Sequence[Sequence[str]]) -> dict[str, float]:
    """A span is right if its ends and its kind are, as in the CoNLL tasks."""
    wanted, given = (
        {(number, span) for number, tags in enumerate(sentences) for span in spans_of(tags)}
        for sentences in (true, found)
    )
    right = len(wanted & given)
    return {
        "spans": len(wanted),
        "precision": right / max(len(given), 1),
        "recall": right / max(len(wanted), 1),
        "f1": 2 * right / max(len(wanted) + len(given), 1),
    }
