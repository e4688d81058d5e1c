"""What all modules share."""

import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from numpy.typing import NDArray

Array = NDArray[Any]
Record = dict[str, Any]
"""What JSON can hold."""


class Problem(Exception):
    """Something for the user to put right. Its text is one line."""


def printable(words: str, stream: TextIO) -> str:
    """Others' text cannot steer the terminal, nor fail in its encoding."""
    plain = re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", words)
    return plain.encode(stream.encoding, "replace").decode(stream.encoding)


def fingerprint(content: bytes) -> str:
    """Of an example, so that a score can leave out what was trained on."""
    return hashlib.blake2s(content, digest_size=6).hexdigest()


def note(words: str) -> None:
    print(f"tilewise-apps: {printable(words, sys.stderr)}", file=sys.stderr, flush=True)


@contextmanager
def blaming(subject: object, advice: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns a library's errors of these kinds into a Problem."""
    try:
        yield
    except kinds as error:
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise Problem(f"{subject}: {reason.rstrip('.')}; {advice}") from error
