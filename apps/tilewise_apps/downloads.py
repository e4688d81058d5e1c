"""Public data and models, for users who bring none of their own."""

import shutil
import sys
import urllib.request
from collections.abc import Iterable
from contextlib import AbstractContextManager
from http.client import HTTPException
from pathlib import Path
from typing import Any

from tilewise_apps.basics import Problem, blaming, note

REPOSITORIES = "https://raw.githubusercontent.com"
SECONDS_TO_ANSWER = 60


def download(repository: str, commit: str, paths: Iterable[str], to: Path, flag: str) -> Path:
    """Gives the folder of the files."""
    note(f"downloading from {repository}")
    (folder := to / "downloads").mkdir(exist_ok=True)
    for path in paths:
        url = f"{REPOSITORIES}/{repository}/{commit}/{path}"
        with (
            blaming(url, f"give your own copy to `prepare` with {flag}", OSError, HTTPException),
            urllib.request.urlopen(url, timeout=SECONDS_TO_ANSWER) as response,
            (folder / Path(path).name).open("wb") as file,
        ):
            shutil.copyfileobj(response, file)
            if response.length:
                raise Problem(f"{url}: the download was cut short; try again")
    return folder


def from_hub(source: str) -> AbstractContextManager[None]:
    advice = "give a suitable model's name on Hugging Face, or its folder, with --source"
    return blaming(source, advice, OSError, ValueError, RuntimeError, KeyError)


def pretrained(kind: str, source: str) -> Any:
    """A class of `transformers`, loaded. A model must have all of its weights."""
    import transformers

    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    with from_hub(source):
        if not kind.startswith("AutoModel"):
            return getattr(transformers, kind).from_pretrained(source)
        model, found = getattr(transformers, kind).from_pretrained(
            source, attn_implementation="eager", output_loading_info=True
        )
        if lacking := found["missing_keys"]:
            raise ValueError(f"it was not trained for this, and lacks {min(lacking)}")
        return model.float().eval()
