"""What all modules share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Record = dict[str, Any]
"""What JSON can hold."""


class Problem(Exception):
    """Something for the user to put right. Its text is one line."""


def note(words: str) -> None:
    print(f"tilewise-apps: {words}", file=sys.stderr, flush=True)


@contextmanager
def blaming(subject: object, advice: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turns a library's errors of these kinds into a Problem."""
    try:
        yield
    except kinds as error:
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise Problem(f"{subject}: {reason.rstrip('.')}; {advice}") from error
