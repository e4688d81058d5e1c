"""Writers of the vendors' formats that no library of the tests writes."""

import struct
from pathlib import Path

import h5py
import numpy as np
import tifffile

LSM_INFO = 34412
NAMES = ["Ch1-T1", "ChS1", "ChD", "Ch4"]
COLOURS = [(0, 0, 255), (0, 255, 0), (255, 128, 0), (255, 255, 255)]


def read_all(tilewise, path, *flags):
    """Every time point, which .npy cannot hold."""
    tilewise("transform", Path(path), "out.h5:/all", *flags)
    with h5py.File("out.h5") as file:
        return file["all"][...]


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def append(path, data):
    """Returns the offset."""
    with open(path, "ab") as file:
        offset = file.tell()
        file.write(data)
    return offset


def lsm_channels(count):
    colours = b"".join(bytes([*colour, 0]) for colour in COLOURS[:count])
    names = b"".join(struct.pack("<I", len(n) + 1) + n.encode() + b"\0" for n in NAMES[:count])
    start = 40 + len(colours)
    return struct.pack("<6I16x", start + len(names), count, count, 40, start, 0) + colours + names


def write_lsm(path, data, compression=None, **fields):
    """From positions, t, z, c, y and x. Byte counts are those of the decoded strips, as Zeiss'."""
    positions, times, depth, channels, height, width = data.shape
    header = np.zeros(1, tifffile.TIFF.CZ_LSMINFO)
    stated = {
        "MagicNumber": 0x0400494C,
        "StructureSize": header.itemsize,
        "DimensionX": width,
        "DimensionY": height,
        "DimensionZ": depth,
        "DimensionChannels": channels,
        "DimensionTime": times,
        "DimensionP": positions,
        "VoxelSizeX": 2e-7,
        "VoxelSizeY": 3e-7,
        "VoxelSizeZ": 1.5e-6,
        "TimeIntervall": 2.5,
        "ScanType": 6,
    }
    for key, value in (stated | fields).items():
        header[key] = value
    options = {"metadata": None, "photometric": "minisblack", "rowsperstrip": height}
    options |= {"compression": compression, "planarconfig": "separate" if channels > 1 else None}
    thumbnail = np.zeros((3, 4, 4), np.uint8)
    with tifffile.TiffWriter(path) as tiff:
        for i, plane in enumerate(data.reshape(-1, channels, height, width)):
            tags = [(LSM_INFO + 1, "B", header.itemsize, header.tobytes())] * (i == 0)
            tiff.write(plane if channels > 1 else plane[0], extratags=tags, **options)
            tiff.write(thumbnail, photometric="rgb", planarconfig=2, subfiletype=1, metadata=None)
    with tifffile.TiffFile(path) as tiff:
        info = tiff.pages[0].tags[LSM_INFO + 1]
        counts = [page.tags[279] for page in list(tiff.pages)[::2]]
        depths = [page.tags[258] for page in list(tiff.pages)[::2]]
    # The file becomes an LSM only now, as tifffile could not have read it so far.
    overwrite(path, info.offset, struct.pack("<H", LSM_INFO))
    if channels == 2:  # Zeiss stores an offset where the two bit depths belong.
        offset = append(path, struct.pack("<HH", 8 * data.itemsize, 8 * data.itemsize))
        for tag in depths:
            overwrite(path, tag.valueoffset, struct.pack("<I", offset))
    for tag in counts:
        decoded = np.full(channels, height * width * data.itemsize, f"<{tag.dataformat[-1]}")
        overwrite(path, tag.valueoffset, decoded.tobytes())
    header["OffsetChannelColors"] = append(path, lsm_channels(channels))
    overwrite(path, info.valueoffset, header.tobytes())


def write_stk(path, planes, z_step=2, milliseconds=500, wavelengths=None):
    count = len(planes)
    day = 2460000
    stamps = [(z_step, 1, day, 1000 + i * milliseconds, day, 0) for i in range(count)]
    waves = [part for wave in wavelengths or [488] * count for part in (wave, 1)]
    tags = [(33628, "I", 4, [0] * 4), (33629, "2I", count, [1] * 2 * count)]
    tags.append((33630, "2I", count, waves))
    tifffile.imwrite(path, planes[0], metadata=None, extratags=tags)
    append(path, planes[1:].tobytes())
    x, y = append(path, struct.pack("<II", 1, 4)), append(path, struct.pack("<II", 1, 2))
    unit = append(path, struct.pack("<I", 3) + b"um\0\0")
    values = {33628: [3, 1, 4, x, 5, y, 6, unit], 33629: stamps}
    with open(path, "rb") as file:
        content = file.read()
    for tag, kind in ((33628, 4), (33629, 5)):
        entry = content.index(struct.pack("<HH", tag, kind))
        offset = append(path, np.array(values[tag], "<u4").tobytes())
        overwrite(path, entry + 8, struct.pack("<I", offset))


def set_letters(group, **attributes):
    for key, value in attributes.items():
        group.attrs[key] = np.frombuffer(str(value).encode(), "S1")


def write_imaris(path, data, levels=1, suffix=""):
    """From t, z, c, y and x. Voxels are 0.5 x 0.25 x 2 micrometres, from (10, 20, -4)."""
    times, depth, channels, height, width = data.shape
    with h5py.File(path, "a") as file:
        set_letters(file, ImarisVersion="5.5.0")
        for level, t, c in np.ndindex(levels, times, channels):
            volume = data[t, :, c, :: 2**level, :: 2**level]
            name = f"DataSet{suffix}/ResolutionLevel {level}/TimePoint {t}/Channel {c}"
            padded = np.pad(volume, [(0, -side % 16) for side in volume.shape], constant_values=9)
            group = file.create_group(name)
            group.create_dataset("Data", data=padded, chunks=(4, 16, 16), compression="gzip")
            sides = zip("ZYX", volume.shape, strict=True)
            set_letters(group, **{"ImageSize" + axis: side for axis, side in sides})
        info = file.create_group("DataSetInfo" + suffix)
        image = info.create_group("Image")
        set_letters(image, X=width, Y=height, Z=depth, Unit="um")
        for k, (low, size) in enumerate([(10, width / 2), (20, height / 4), (-4, depth * 2)]):
            set_letters(image, **{f"ExtMin{k}": low, f"ExtMax{k}": low + size})
        for c in range(channels):
            colour = " ".join(f"{part / 255:.3f}" for part in COLOURS[c])
            set_letters(info.create_group(f"Channel {c}"), Name=NAMES[c], Color=colour)
        stamps = np.datetime64("2024-02-29T23:59:59") + np.arange(times) * np.timedelta64(
            1500, "ms"
        )
        words = {f"TimePoint{t + 1}": str(s).replace("T", " ") for t, s in enumerate(stamps)}
        set_letters(info.create_group("TimeInfo"), **words)


def write_netcdf(path, data, dimensions=None, **attributes):
    """Each dimension is a name, its coordinates and their unit. They default to a lat/lon grid."""
    times, height, width = data.shape if dimensions is None else (0, 0, 0)
    dimensions = dimensions or [
        ("valid", 12 + 6 * np.arange(times), "hours since 2020-01-01"),
        ("row", 50 - np.arange(height, dtype="f4") / 4, "degrees_north"),
        ("column", 7 + np.arange(width, dtype="f4") / 2, "degrees_east"),
    ]
    with h5py.File(path, "w") as file:
        variable = file.create_dataset("v", data=data, chunks=True)
        variable.attrs.update(attributes)
        for side, (name, values, unit) in enumerate(dimensions):
            scale = file.create_dataset(name, data=values)
            scale.attrs["units"] = np.bytes_(unit)
            scale.make_scale(name)
            variable.dims[side].attach_scale(scale)
