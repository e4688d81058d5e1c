"""`tilewise train` on grids of ranks, beside PyTorch in float64 and one process."""

import csv

import numpy as np
import pytest
import torch
from torch.nn import functional as f
from torch_networks import assert_gradients, random_module
from training import column, export, read_checkpoint, squares, write_config, write_table

STEPS = 5
SAMPLES = 3
RATE = 0.02


def ranks_of(grid):
    return int(np.prod([int(side) for side in grid.split("x")]))


def train(tilewise, grid, *flags):
    return tilewise.among(ranks_of(grid))("train train.toml --grid", grid, *flags)


def gradients_in_checkpoint():
    """After one step, that is what the momentum holds."""
    prefix = "optimizer.mean."
    tensors = read_checkpoint()[0].items()
    return {k.removeprefix(prefix): torch.tensor(v) for k, v in tensors if k.startswith(prefix)}


def random_task(seed, rank, smooth):
    """Writes a model and its data. Returns the module, and a function that gives its loss."""
    module, (_, *shape) = random_module(seed, rank, smooth)
    images = torch.randn(SAMPLES, *np.minimum(shape, {2: [3, 29, 43], 3: [3, 13, 10, 11]}[rank]))
    export(module, images[:1])
    rng = np.random.default_rng(seed)
    outputs = module(images).shape
    labels = rng.integers(0, outputs[1], (SAMPLES, *outputs[2:]), np.uint8)
    write_table(images.movedim(1, -1).numpy(), labels, "mask" if labels.ndim > 1 else "label")
    module.double()
    return module, lambda: f.cross_entropy(module(images.double()), torch.tensor(labels).long())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("grid", "halos", "seed", "rank", "smooth", "batch_norm"),
    [
        ("1x1x1x1", "exchange", 0, 2, True, "train"),
        ("2x1x1x1", "auto", 1, 2, True, "train"),
        ("1x2x1x1", "exchange", 2, 3, True, "frozen"),
        ("1x1x3x1", "exchange", 3, 2, False, "train"),
        ("1x1x1x3", "recompute", 4, 2, True, "frozen"),
        ("1x1x2x2", "exchange", 5, 2, True, "train"),
        ("2x2x1x1", "recompute", 6, 3, False, "train"),
        ("1x2x2x2", "exchange", 7, 3, True, "frozen"),
        ("2x1x2x2", "exchange", 8, 2, True, "train"),
    ],
)
def test_gradients_and_five_losses_match_pytorch(
    tilewise, grid, halos, seed, rank, smooth, batch_norm
):
    module, loss_of = random_task(seed, rank, smooth)
    settings = {
        "batch_size": SAMPLES,
        "model": {"file": "net.onnx", "batch_norm": batch_norm},
        "data": {"train": "train.csv", "axes": "zyxc"[-rank - 1 :]},
        "optimizer": {"name": "sgd", "learning_rate": RATE},
        "cluster": {"halos": halos},
    }
    write_config(**settings)
    assert train(tilewise, grid)["exchanged_halos"] == (halos == "exchange")
    found = gradients_in_checkpoint()
    write_config(epochs=STEPS, **settings)
    train(tilewise, grid, "--resume")

    module.train(batch_norm == "train")
    optimizer, losses = torch.optim.SGD(module.parameters(), RATE, momentum=0.9), []
    for step in range(STEPS):
        optimizer.zero_grad()
        losses.append(loss_of())
        losses[-1].backward()
        if step == 0:
            expected = {name: p.grad for name, p in module.named_parameters()}
            found = {name: found[name].view_as(wanted) for name, wanted in expected.items()}
            assert_gradients(found, expected, smooth)
        optimizer.step()
    np.testing.assert_allclose(column("loss"), [x.item() for x in losses], 1e-4 if smooth else 2e-3)
    tensors, _ = read_checkpoint()
    for name, running in module.named_buffers():
        if running.is_floating_point():
            np.testing.assert_allclose(tensors[name], running, atol=1e-3)


def write_squares(count=12, side=32, heading="label", **settings):
    images, labels, masks = squares(0, count, side)
    write_table(images, masks if heading == "mask" else labels, heading)
    data = {"train": "train.csv", "validation": "train.csv", "normalize": "unit"}
    lenet = {"name": "lenet", "width": 3, "dropout": 0.2}
    usual = {"batch_size": 4, "model": lenet, "optimizer": {"name": "sgd", "learning_rate": RATE}}
    write_config(**(usual | settings | {"data": data | settings.get("data", {})}))


@pytest.mark.parametrize(
    ("grid", "settings"),
    [
        ("3x1x1x1", {"count": 9, "model": {"name": "lenet", "batch_norm": "train"}}),
        (
            "2x1x2x1",
            {"count": 7, "batch_size": 2, "accumulate": 2, "cluster": {"halos": "exchange"}},
        ),
        ("2x1x1x1", {"cluster": {"balance": True}}),
        (
            "1x1x1x2",
            {
                "heading": "mask",
                "model": {"name": "unet", "width": 2, "depth": 2, "outputs": 2},
                "loss": {"name": "dice"},
                "data": {"augment": "turn.toml"},
            },
        ),
        (
            "1x1x2x1",
            {
                "side": 96,
                "model": {"name": "resnet", "depth": 10, "width": 4, "pool": "max"},
                "cluster": {"halos": "exchange"},
            },
        ),
    ],
)
def test_short_batches_dropout_and_augmentation_match_one_process(
    tilewise, tmp_path, grid, settings
):
    (tmp_path / "turn.toml").write_text('[[step]]\nname = "rotate"\nangle = [-60, 60]\n')
    write_squares(epochs=2, **settings)
    alone, losses = tilewise("train train.toml"), column("loss")
    together = train(tilewise, grid, "--overwrite")
    np.testing.assert_allclose(column("loss"), losses, 1e-3)
    assert together["validation"] == pytest.approx(alone["validation"], 1e-2)


def test_a_shard_that_is_too_large_streams(tilewise):
    write_squares(
        1,
        768,
        "mask",
        batch_size=1,
        model={"name": "unet", "width": 8, "depth": 1, "outputs": 2, "batch_norm": "none"},
    )
    tilewise("train train.toml")
    expected = gradients_in_checkpoint()
    pair = tilewise.among(2)
    report = pair("train train.toml --overwrite", f"--memory {pair.least_mib('train train.toml')}M")
    assert not report["exchanged_halos"]
    assert_gradients(gradients_in_checkpoint(), expected, smooth=False)


def test_a_checkpoint_loads_on_any_count_of_ranks(tilewise):
    write_squares(epochs=3)
    tilewise("train train.toml")
    losses = column("loss")
    for epochs, ranks in enumerate([3, 1, 2], 1):
        write_squares(epochs=epochs)
        tilewise.among(ranks)("train train.toml", "--resume" if epochs > 1 else "--overwrite")
    np.testing.assert_allclose(column("loss"), losses, 1e-3)


def test_each_pixel_is_read_once_and_kept_on_one_rank(tilewise):
    count, side = 6, 128
    reports, losses = {}, {}
    for cache in ("none", "raw", "zstd"):
        write_squares(count, side, epochs=3, cluster={"cache": cache, "halos": "exchange"})
        reports[cache], losses[cache] = train(tilewise, "2x1x2x1", "--overwrite"), column("loss")
    assert losses["none"] == losses["raw"] == losses["zstd"]
    stored = 2 * count * side**2  # For training, and for validation.
    assert sum(reports["raw"]["bytes_past_cache"]) == stored
    assert reports["raw"]["cache_bytes"] == pytest.approx([stored / 4] * 4, 0.05)
    assert 0 < sum(reports["zstd"]["cache_bytes"]) < 0.95 * stored


@pytest.mark.filterwarnings("ignore")
def test_gradients_that_only_the_root_has_are_sent_once(tilewise):
    nn, wide = torch.nn, 1024  # The dense layers fill a bucket.
    torch.manual_seed(0)
    trunk = (nn.Conv2d(3, 4, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    module = nn.Sequential(*trunk, nn.Linear(4, wide), nn.Linear(wide, wide), nn.Linear(wide, 2))
    images, labels = torch.randn(2, 3, 16, 16), torch.tensor([1, 1])
    export(module, images)
    write_table(images.movedim(1, -1).numpy(), labels.numpy(), "label")
    # Through clipping, each rank's trunk depends on its own copy of all gradients.
    write_config(
        epochs=2,
        batch_size=2,
        model={"file": "net.onnx"},
        data={"train": "train.csv"},
        optimizer={"name": "sgd", "learning_rate": 0.1, "clip": 0.5},
    )
    optimizer = torch.optim.SGD(module.double().parameters(), 0.1, momentum=0.9)
    for _ in range(2):
        optimizer.zero_grad()
        f.cross_entropy(module(images.double()), labels).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        optimizer.step()
    expected = {k: optimizer.state[p]["momentum_buffer"] for k, p in module.named_parameters()}
    sent = {}
    for grid in ("1x1x2x1", "2x1x1x1"):
        sent[grid] = sum(train(tilewise, grid, "--overwrite")["gradient_bytes_sent"])
        found = gradients_in_checkpoint()
        assert_gradients({k: found[k].view_as(v) for k, v in expected.items()}, expected, True)
    assert sent["1x1x2x1"] == pytest.approx(sent["2x1x1x1"] / 2, 0.02)


def test_small_floats_send_fewer_bytes_and_keep_the_course(tilewise):
    sent, losses = {}, {}
    for wire in ("fp32", "fp16", "fp8"):
        write_squares(epochs=4, cluster={"wire": wire})
        sent[wire] = sum(train(tilewise, "3x1x1x1", "--overwrite")["gradient_bytes_sent"])
        losses[wire] = column("loss")
    for wire, share, error in [("fp16", 1 / 2, 5e-3), ("fp8", 1 / 4, 3e-2)]:
        assert sent[wire] == pytest.approx(share * sent["fp32"], 0.01)
        assert losses[wire] != losses["fp32"]
        np.testing.assert_allclose(losses[wire], losses["fp32"], error)


@pytest.mark.parametrize("predict", [False, True])
def test_asynchronous_workers_learn_and_log_every_sample(tilewise, predict):
    optimizer = {"name": "sgd", "learning_rate": 0.01, "momentum": 0.7}
    cluster = {"asynchronous": True, "predict": predict}
    write_squares(
        60,
        16,
        epochs=12,
        batch_size=6,
        model={"name": "lenet"},
        optimizer=optimizer,
        cluster=cluster,
    )
    assert tilewise.among(3)("train train.toml")["validation"]["accuracy"] > 0.9
    with open("run/asynchrony.csv") as file:
        rows = [(r["quantity"], int(r["value"]), int(r["count"])) for r in csv.DictReader(file)]
    assert sum(size * count for what, size, count in rows if what == "mini_batch") == 12 * 60
    assert sum(count for what, _, count in rows if what == "staleness") == 12 * 10 * 3


def test_an_impossible_grid_is_refused_with_the_valid_ones(tilewise):
    write_squares(batch_size=2)
    valid = "choose from 2x1x2x1, 2x1x1x2, 1x1x2x2, 1x1x4x1, 1x1x1x4"
    for grid, words in [("4x1x1x1", "at most 2x1x8x8"), ("1x1x2x1", "for 2 ranks, not 4")]:
        line = tilewise.among(4).fails("train train.toml --grid", grid, status=2)
        assert words in line
        assert line.endswith(valid)
    assert "use 10 ranks" in tilewise.fails("plan train.toml --ranks 11", status=2)
    assert "such as 2x1x4x1" in tilewise.fails("train train.toml --grid 2x2", status=2)


def test_an_infinity_on_one_rank_ends_all_and_keeps_the_checkpoint(tilewise):
    write_squares(2, batch_size=2)
    for bad in (0, 1):
        for i in (0, 1):
            np.save(f"train_{i}.npy", np.full((32, 32, 1), np.inf if i == bad else 0, np.float32))
        write_config(batch_size=2, model={"name": "lenet"}, data={"train": "train.csv"})
        done = tilewise.among(2).run("train train.toml --grid 2x1x1x1 --overwrite")
        assert done.returncode == 1
        assert f"row {bad + 2} is not finite" in done.stderr
        assert read_checkpoint()[1]["step"] == 0
