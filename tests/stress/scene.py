"""What a job may leave in its folder, however it ends."""

import io
import re
import shutil
from pathlib import Path

import h5py
from training import read_checkpoint

RUN = Path("run")


def essence(path):
    """A file's bytes, less the times that it records."""
    content = path.read_bytes()
    if path.suffix == ".h5":
        with h5py.File(io.BytesIO(content)) as file:
            return {name: file[name][:].tobytes() for name in file}
    if path.suffix == ".safetensors":
        tensors, _ = read_checkpoint(path.parent, path.name)
        return {name: values.tobytes() for name, values in tensors.items()}
    return re.sub(rb",[\d.]+\n", b"\n", content) if path.suffix == ".csv" else content


def survey(folder=Path()):
    """Each result with what it holds. A Zarr is one result."""
    found = {}
    for path in folder.iterdir():
        if path.suffix == ".partial" or path.name.endswith(".tilewise.json"):
            found[path] = None
        elif path.is_file():
            found[path] = essence(path)
        else:
            found |= {path: survey(path)} if path.suffix == ".zarr" else survey(path)
    return found


class Scene:
    """A job that replaces an earlier result."""

    def __init__(self, tilewise, job, spare, threads=1):
        write_inputs, command = job
        write_inputs()
        self.trains = command.startswith("train")
        self.command = f"{command} --overwrite --quiet --threads {threads}"
        earlier = "train earlier.toml" if self.trains else f"{self.command} --step blur:1"
        tilewise.run(earlier, check=True)
        self.before, self.spare = survey(), shutil.copytree(".", spare, dirs_exist_ok=True)
        tilewise.run(self.command, check=True)
        self.after = self.found = survey()
        assert self.after != self.before

    def restore(self):
        if self.found == self.before:
            return
        for path in Path().iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(self.spare, ".", dirs_exist_ok=True)

    def look(self):
        self.found = survey()
        return self.found

    def spoiled(self):
        """The results that are neither as they were nor as they should become."""
        found = self.look()
        if self.trains:  # It sets the earlier run aside, and its logs grow.
            if found.get(RUN / "model.onnx") == self.after[RUN / "model.onnx"]:
                return []
            places = {p: (p, p.with_name(f"earlier.{p.name}")) for p in self.before}
            return [p for p in places if self.before[p] not in map(found.get, places[p])]
        return [p for p in self.before if found.get(p, ()) not in (self.before[p], self.after[p])]

    def unfinished(self):
        found = self.look()
        return [
            path for path in self.after if found.get(path, ()) != self.after[path]
        ] + self.litter()

    def litter(self):
        """What `look` found that should not be there. An unfinished Zarr can be resumed."""
        return [
            path
            for path in self.found.keys() - self.after.keys()
            if not path.name.endswith(".zarr.partial") and not path.name.startswith("earlier.")
        ]
