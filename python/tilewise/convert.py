"""Converts another tool's model to an ONNX file with its description.

Run it as `python -m tilewise.convert SOURCE OUT`. It needs the packages h5py and onnx.
"""

import argparse
import os
import pathlib
import sys
import tempfile

from tilewise._model import load_model
from tilewise._options import Path

__all__ = ["convert"]


def convert(source: Path, out: Path, *, overwrite: bool = False) -> None:
    """Converts a StarDist model's folder. The output appears only when it is complete."""
    import onnx

    from tilewise import _stardist

    folder, path = pathlib.Path(source), pathlib.Path(out)
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path}: it exists; choose another name, or overwrite it")
    if not path.absolute().parent.is_dir():
        raise FileNotFoundError(f"{path.parent}: there is no such folder")
    if not (folder / "config.json").is_file():
        raise ValueError(f"{folder}: it has no config.json; name a StarDist model's folder")
    model = _stardist.read(folder)
    with tempfile.TemporaryDirectory(dir=path.absolute().parent) as drafts:
        draft = pathlib.Path(drafts, "model.onnx")
        onnx.save(model, draft)
        load_model(draft)
        draft.replace(path)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tilewise.convert", description=convert.__doc__)
    parser.add_argument("source", help="a folder with config.json and Keras weights")
    parser.add_argument("out", help="the ONNX file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    given = parser.parse_args()
    try:
        convert(given.source, given.out, overwrite=given.overwrite)
    except ImportError as error:
        print(f"tilewise: error: {error}; pip install 'tilewise[convert]'", file=sys.stderr)
        return 1
    except (OSError, ValueError) as error:
        print(f"tilewise: error: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {given.out}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
