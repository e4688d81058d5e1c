"""Jobs on files under the data root."""

import io
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from networks import assert_exact, unet, whole_array
from PIL import Image
from reference import random_image
from samples import ome_zarr
from served_models import scaled, store
from serving import JOBS, endless_job, until

IMAGE = random_image(0, (60, 84, 3))
COPY = {"command": "transform", "input": "in.npy", "output": "out.npy"}


@pytest.fixture
def start(serve):
    Path("root").mkdir()
    np.save("root/in.npy", IMAGE)
    return lambda: serve("--data-root root --memory 512M --threads 2")


def result_of(server, job, part="result"):
    assert server.end_of(job)["state"] == "done", server.end_of(job)
    return io.BytesIO(server.get(f"{JOBS}/{job}/{part}"))


def test_a_transform_is_that_of_the_command_line(tilewise, start):
    server = start()
    options = {"rotate": 30, "expand": True, "fill": [1, 2, 3], "step": ["blur:1", "gamma:2"]}
    job = server.submit({"command": "transform", "input": "in.npy", "options": options})
    flags = "--rotate 30 --expand --fill 1,2,3 --step blur:1 --step gamma:2"
    tilewise("transform root/in.npy expected.npy", flags)
    expected = np.load("expected.npy")
    np.testing.assert_array_equal(tifffile.imread(result_of(server, job)), expected)
    assert Image.open(result_of(server, job, "preview")).size == expected.shape[1::-1]
    assert server.end_of(job).items() >= {"progress": 1, "files": ["result", "preview"]}.items()
    server.send(f"{JOBS}/{job}", method="DELETE").answer()
    assert server.get(JOBS) == {"jobs": []}
    assert not any(Path("root/.tilewise-jobs").iterdir())


def test_inference_with_outlines_and_into_a_folder(start):
    store(unet(width=4, depth=1), "net/3/model.onnx")
    server, infer = start(), {"command": "infer", "model": "net", "input": "in.npy"}
    expected = whole_array(IMAGE / 255, "models/net/3/model.onnx")
    job = server.submit(infer | {"output": "é.npy", "options": {"normalize": "unit"}})
    assert_exact(np.load(result_of(server, job)), expected)
    options = {"normalize": "unit", "argmax": True, "outlines": True}
    job = server.submit(infer | {"version": 3, "output": "mask.zarr", "options": options})
    assert json.load(result_of(server, job, "outlines"))["type"] == "FeatureCollection"
    assert "folder" in server.send(f"{JOBS}/{job}/result").refusal(400)
    assert json.load(result_of(server, job, "result/0/.zarray"))["shape"][-2:] == [60, 84]
    assert "outside" in server.send(f"{JOBS}/{job}/result/../../../../in.npy").refusal(400)


def test_a_job_finds_and_measures_objects(start):
    server, options = start(), {"step": ["grey", "threshold:150"], "objects": "components"}
    job = server.submit(COPY | {"output": "cells.npy", "options": options | {"table": True}})
    count = np.load(result_of(server, job)).max()
    assert len(result_of(server, job, "table").read().splitlines()) == 1 + count > 9
    assert "table" in server.end_of(job)["files"]
    outside = COPY | {"options": {"table": True, "intensity": "../in.npy"}}
    assert "outside" in server.send(JOBS, outside).refusal(403)


def test_wrong_orders_are_refused_at_once(start, serve):
    server = start()
    for changes, status, words in [
        ({"command": "train"}, 400, "transform or infer"),
        ({"command": "infer", "model": "net"}, 404, "no model"),
        ({"input": "none.npy"}, 404, "no such file"),
        ({"input": 3}, 400, "name a file"),
        ({"output": "out.doc"}, 400, ".tif"),
        ({"output": "../out.npy"}, 400, "plain name"),
        ({"option": {}}, 400, "no key"),
        ({"options": {"rotat": 3}}, 400, "rotat"),
        ({"options": {"rotate": "left"}}, 400, "--rotate"),
        ({"options": {"expand": "no"}}, 400, "true or false"),
        *[({"options": {name: "1"}}, 400, name) for name in ("memory", "scratch", "preview")],
        *[
            ({"options": {name: "1"}}, 400, name)
            for name in ("trace", "outlines", "table", "argmax")
        ],
    ]:
        assert words in server.send(JOBS, COPY | changes).refusal(status), changes
    assert server.get(JOBS) == {"jobs": []}
    assert "no job" in server.send(f"{JOBS}/..").refusal(404)
    assert "--data-root" in serve().send(JOBS, COPY).refusal(404)


def test_a_job_that_fails_says_why_and_the_next_runs(start):
    Path("root/bad.tif").write_bytes(b"II*\0" + bytes(40))
    server = start()
    bad, good = server.submit(COPY | {"input": "bad.tif"}), server.submit(COPY)
    assert server.end_of(bad)["error"].startswith("bad.tif")
    assert "failed" in server.send(f"{JOBS}/{bad}/result").refusal(409)
    assert (np.load(result_of(server, good)) == IMAGE).all()


def test_requests_are_answered_beside_a_job_and_it_can_be_cancelled(start):
    store(scaled(2), "twice.onnx")
    server = start()
    long, queued, last = (server.submit(job) for job in (endless_job("root"), COPY, COPY))
    until(lambda: server.get(f"{JOBS}/{long}")["progress"] > 0)
    assert (server.infer("twice", x=np.float32([[1, 1, 1]])).output() == 2).all()
    assert "cancel it first" in server.send(f"{JOBS}/{long}", method="DELETE").refusal(409)
    for job in (queued, long):
        server.send(f"{JOBS}/{job}/cancel", {}).answer()
    states = [server.end_of(job)["state"] for job in (long, queued, last)]
    assert states == ["cancelled", "cancelled", "done"]
    assert os.listdir(f"root/.tilewise-jobs/{long}") == ["job.json"]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_jobs_survive_a_restart(tilewise, start, end):
    server = start()
    done, long, queued = (server.submit(job) for job in (COPY, endless_job("root"), COPY))
    until(lambda: server.get(f"{JOBS}/{long}")["progress"] > 0)
    assert (
        "another server"
        in tilewise.run("serve models --data-root root --http-port 0 --grpc-port 0").stderr
    )
    getattr(server, end)()
    np.save("root/endless.npy", IMAGE[:3, :3])
    server = start()
    assert server.end_of(long)["state"] == "done"
    for job in (done, queued):
        assert (np.load(result_of(server, job)) == IMAGE).all()


def test_a_job_under_which_the_server_keeps_dying_is_given_up(start):
    server = start()
    job = server.submit(endless_job("root"))
    for _ in range(3):
        until(lambda own=server: own.get(f"{JOBS}/{job}")["progress"] > 0)
        server.kill()
        server = start()
    assert "3 times" in server.end_of(job)["error"]


def test_a_record_of_a_later_version_is_left_alone(start):
    record = Path("root/.tilewise-jobs/abc/job.json")
    record.parent.mkdir(parents=True)
    record.write_text(text := json.dumps({"version": 2, "state": "queued", "request": COPY}))
    server = start()
    assert server.get(JOBS) == {"jobs": []}
    assert "later" in server.log()
    assert record.read_text() == text


def test_names_and_links_cannot_leave_the_root(start):
    np.save("secret.npy", IMAGE)
    Path("root/link.npy").symlink_to("../secret.npy")
    Path("root/up").symlink_to("..")
    Path("root/inner.npy").symlink_to("in.npy")
    server = start()
    for name in (
        "../secret.npy",
        os.path.abspath("secret.npy"),
        "link.npy",
        "up/secret.npy",
        "../none",
    ):
        assert "outside" in server.send(JOBS, COPY | {"input": name}).refusal(403)
        for options in ({"augment": name}, {"step": f"macenko:target={name}"}):
            assert "outside" in server.send(JOBS, COPY | {"options": options}).refusal(403)
    assert server.end_of(server.submit(COPY | {"input": "inner.npy"}))["state"] == "done"

    long, late = server.submit(endless_job("root")), server.submit(COPY)
    Path("root/link.npy").rename("root/in.npy")
    server.send(f"{JOBS}/{long}/cancel", {}).answer()
    assert "outside" in server.end_of(late)["error"]


def ome_parts(place):
    def write(path, own, name):
        xml = (
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{own}"><Image>'
            '<Pixels DimensionOrder="XYZCT" Type="uint8" SizeX="84" SizeY="60" SizeZ="1" SizeC="1"'
            f' SizeT="1"><TiffData><UUID FileName="{name}">b</UUID></TiffData></Pixels>'
            "</Image></OME>"
        )
        tifffile.imwrite(path, IMAGE[..., 0], description=xml, metadata=None)

    write(place / "part.tif", "b", "part.tif")
    Path("root/linked.tif").symlink_to(place / "part.tif")
    write("root/in.tif", "a", "linked.tif")
    return "in.tif"


def hdf5_link(place):
    with h5py.File(place / "part.h5", "w") as part, h5py.File("root/in.h5", "w") as file:
        part["x"], file["x"] = IMAGE, h5py.ExternalLink(str(place / "part.h5"), "x")
    return "in.h5:/x"


def hdf5_raw(place):
    with h5py.File("root/in.h5", "w") as file:
        file.create_dataset("x", data=IMAGE, external=str(place / "part.raw"))
    return "in.h5"


def hdf5_virtual(place):
    layout = h5py.VirtualLayout(IMAGE.shape, IMAGE.dtype)
    with h5py.File(place / "part.h5", "w") as part, h5py.File("root/in.h5", "w") as file:
        layout[:] = h5py.VirtualSource(part.create_dataset("x", data=IMAGE))
        file.create_virtual_dataset("x", layout)
    return "in.h5"


def zarr_chunk(place):
    zarr.create_array("root/in.zarr", data=IMAGE, chunks=IMAGE.shape, zarr_format=2)
    Path("root/in.zarr/0.0.0").symlink_to(shutil.move("root/in.zarr/0.0.0", place))
    return "in.zarr"


def zarr_level(place):
    ome_zarr(2)("root/in.zarr")
    Path("root/in.zarr/0").symlink_to(shutil.move("root/in.zarr/0", place))
    return "in.zarr"


@pytest.mark.parametrize(
    "write", [ome_parts, hdf5_link, hdf5_raw, hdf5_virtual, zarr_chunk, zarr_level]
)
def test_a_file_cannot_refer_to_one_outside_the_root(tilewise, start, write):
    (place := Path("root2").absolute()).mkdir()
    name = write(place)
    tilewise(f"transform root/{name} readable.zarr")
    server = start()
    job = server.end_of(server.submit(COPY | {"input": name}))
    assert job["state"] == "failed"
    assert "outside the data root" in job["error"]


def test_a_vendors_index_cannot_name_a_file_outside_the_root(start):
    Path("root/in.vms").write_text("[Virtual Microscope Specimen]\nImageFile=../secret.jpg\n")
    Path("root/in").mkdir()
    Path("root/in/Slidedat.ini").write_text("[DATAFILE]\nFILE_0 = ../../secret.dat\n")
    Image.fromarray(IMAGE).save("root/in.mrxs", "JPEG")
    server = start()
    for name in ("in.vms", "in.mrxs"):
        assert (
            "outside the data root" in server.end_of(server.submit(COPY | {"input": name}))["error"]
        )


@pytest.mark.parametrize("preamble", [b"", b"II"])
def test_a_dicom_slides_other_files_cannot_lie_outside_the_root(start, data, preamble):
    first = data / "slides/dicom/jpeg.dicom"
    Path("root/in.dcm").write_bytes(preamble.ljust(128, b"\0") + first.read_bytes()[128:])
    Path("root/other.dcm").symlink_to(first)
    server = start()
    assert "outside" in server.end_of(server.submit(COPY | {"input": "in.dcm"}))["error"]


def test_a_job_fails_if_its_input_changes(start):
    server = start()
    job = server.submit(endless_job("root"))
    until(lambda: server.get(f"{JOBS}/{job}")["progress"] > 0)
    with open("root/endless.npy", "ab") as file:
        file.write(b"more")
    end = server.end_of(job)
    assert end["state"] == "failed"
    assert "has changed" in end["error"]
