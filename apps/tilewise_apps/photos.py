"""Pictures as people save them."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tilewise_apps.basics import Problem, blaming, note


def open_photo(path: Path, ground: str = "white") -> Image.Image:
    """Upright, in 8-bit RGB, and on the ground where it is transparent."""
    with (
        blaming(path, "give a picture, such as a JPEG or PNG", OSError, ValueError, SyntaxError),
        blaming(path, "scale it down with `tilewise transform`", Image.DecompressionBombError),
        warnings.catch_warnings(action="ignore"),
        Image.open(path) as opened,
    ):
        photo = ImageOps.exif_transpose(opened)
        if photo.mode.startswith(("I", "F")):  # Pillow would clip these.
            values = np.nan_to_num(np.asarray(photo, np.float32)).clip(0)
            photo = Image.fromarray((values * (255 / (values.max() or 1))).astype(np.uint8))
        if photo.has_transparency_data:
            photo = Image.alpha_composite(
                Image.new("RGBA", photo.size, ground), photo.convert("RGBA")
            )
        return photo.convert("RGB")


def photos_in(folder: Path) -> list[Path]:
    """In the order of their names, with 2 before 10."""
    kinds = {end for end, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    found = [p for p in folder.iterdir() if p.suffix.lower() in kinds and p.name[0] != "."]
    return sorted(found, key=lambda path: (len(path.name), path.name))


def photos_by_name(folder: Path) -> dict[str, list[Path]]:
    """Those in each of its folders."""
    own = sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".")
    if not (found := {path.name: photos for path in own if (photos := photos_in(path))}):
        raise Problem(f"{folder}: it has no pictures; put them in a folder for each name")
    for path in (path for path in own if path.name not in found):
        note(f"{path}: it has no JPEG, PNG or like picture, and is left out")
    return found


def usual_photo(folder: Path) -> Path:
    noise = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    Image.fromarray(noise).resize((640, 480)).save(path := folder / "photo.jpg")
    return path
