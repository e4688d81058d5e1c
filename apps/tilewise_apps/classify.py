from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import softmax

from tilewise_apps.application import Application, Workbench
from tilewise_apps.basics import Array, Problem, Record
from tilewise_apps.downloads import from_hub
from tilewise_apps.photos import open_photo, photos_in, usual_photo

DEFAULT_MODEL = "timm/resnet50.a1_in1k"
SHOWN = 5
LONGEST_SHAPE = 16


def source_model(source: str) -> Any:
    import timm

    with from_hub(source):
        place = "local-dir" if Path(source).is_dir() else "hf-hub"
        return timm.create_model(f"{place}:{source}", pretrained=True).eval()


def class_names(model: Any) -> list[str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if names := model.pretrained_cfg.get("label_names"):
        return list(names)
    subset = infer_imagenet_subset(model)
    name_of = ImageNetInfo(subset).index_to_description if subset else str
    return [name_of(index) for index in range(model.num_classes)]


class Classify(Application):
    """Name the five likeliest things in a photo"""

    name = "classify"
    models = ("classify",)
    takes = "PHOTO"
    source_help = f"a timm model's name or folder (default: {DEFAULT_MODEL})"
    score_help = "a folder of photos"

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        import timm
        import torch

        from tilewise_apps.graphs import export

        source = bench.source or DEFAULT_MODEL
        model = source_model(source)
        wants = timm.data.resolve_model_data_config(model)
        channels, side, width = wants["input_size"]
        if (channels, width) != (3, side) or wants["crop_mode"] not in ("center", "squash"):
            raise Problem(f"{source}: give a model of square RGB images")
        example = torch.zeros(2, 3, side, side)
        export(model, model, bench.folder / "classify.onnx", ["scores"], 1, photo=example)
        return {
            "source": str(Path(source).absolute()) if Path(source).is_dir() else source,
            "names": class_names(model),
            "side": side,
            "resized": int(side / wants["crop_pct"]),
            "squashes": wants["crop_mode"] == "squash",
            **{key: wants[key] for key in ("mean", "std", "interpolation")},
        }

    def tensor_of(self, photo: Image.Image) -> Array:
        """As timm prepares one."""
        about, least = self.about, min(photo.size)
        size = np.array(photo.size)
        if not about["squashes"] and size.max() > LONGEST_SHAPE * least:  # Only its middle counts.
            size = np.minimum(size, LONGEST_SHAPE * least)
            photo = centre_of(photo, *size)
        size = np.where(about["squashes"], about["resized"], about["resized"] * size // least)
        photo = photo.resize(tuple(size), Image.Resampling[about["interpolation"].upper()])
        values = np.asarray(centre_of(photo, about["side"], about["side"])) / 255
        return np.asarray((values - about["mean"]) / about["std"], np.float32).transpose(2, 0, 1)[
            None
        ]

    def __call__(self, given: Path) -> list[Record]:
        scores = self.service.call("classify", photo=self.tensor_of(open_photo(given)))["scores"][0]
        chances = softmax(scores)
        return [
            {"name": self.about["names"][i], "class": int(i), "probability": float(chances[i])}
            for i in np.argsort(-scores)[:SHOWN]
        ]

    def describe(self, findings: list[Record]) -> str:
        return "\n".join(f"{each['probability']:6.1%}  {each['name']}" for each in findings)

    def score(self, data: Path) -> dict[str, float]:
        import timm

        if not (photos := photos_in(data)):
            raise Problem(f"{data}: it has no photos")
        model = source_model(self.about["source"])
        prepared = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        same = [
            model(prepared(open_photo(photo))[None])[0].argsort(descending=True)[:SHOWN].tolist()
            == [each["class"] for each in self(photo)]
            for photo in photos
        ]
        return {"photos": len(same), "same_top_5": float(np.mean(same))}

    def usual_query(self, folder: Path) -> Callable[[], object]:
        photo = usual_photo(folder)
        return lambda: self(photo)


def centre_of(photo: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((photo.width - width) / 2), round((photo.height - height) / 2)
    return photo.crop((left, top, left + width, top + height))
