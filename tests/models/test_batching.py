"""The server proves the rows of real architectures independent. Run by `./dev models`."""

from pathlib import Path

import pytest
import timm
import torch
import transformers

from tilewise_apps.program import serving
from tilewise_apps.service import Service

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("apps"),
    pytest.mark.parametrize("dynamo", [False, True]),
]


def is_batched(module, dynamo, free, **examples):
    axes = {axis: f"side{axis}" for axis in free}
    sides = (
        {"dynamic_shapes": [dict.fromkeys(free, torch.export.Dim.AUTO)] * len(examples)}
        if dynamo
        else {"dynamic_axes": dict.fromkeys(examples, axes)}
    )
    given = tuple(examples.values())
    torch.onnx.export(
        module.eval(), given, "models/m.onnx", input_names=list(examples), dynamo=dynamo, **sides
    )
    with serving(Path("models"), "token", "--engine", "onnxruntime") as opening:
        service = Service(opening["url"], "token")
        config = service.client.get_model_config("m", headers=dict(service.headers))
    return "dynamic_batching" in config


@pytest.mark.parametrize("name", ["resnet", "convnext", "efficientnet_gn", "nfnet", "vit"])
def test_image_classifiers(name, dynamo):
    module = timm.create_model(f"test_{name}")
    image = torch.zeros(2, *module.default_cfg["input_size"])
    assert is_batched(module, dynamo, [0], x=image)


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(
            vocab_size=50,
            hidden_size=16,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=16,
        )
        self.bert = transformers.BertForTokenClassification(config)

    def forward(self, pieces, attended):
        return self.bert(input_ids=pieces, attention_mask=attended).logits


def test_bert_with_a_mask(dynamo):
    pieces, attended = torch.ones(2, 2, 16, dtype=torch.int64)
    assert is_batched(Tagger(), dynamo, [0, 1], pieces=pieces, attended=attended)
