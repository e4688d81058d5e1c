"""Instance labels, the fields that networks predict for them, and plain decoders of those."""

import numpy as np
import shapely
from scipy import ndimage
from skimage import draw, measure


def random_mask(seed, shape, smoothness=0.0, share=0.5):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), smoothness)
    return (noise > np.quantile(noise, 1 - share)).astype(np.uint8)


def in_raster_order(labels):
    """Numbers the objects from 1, by their first pixels."""
    values, first, places = np.unique(labels, return_index=True, return_inverse=True)
    first[values == 0] = -1
    numbers = np.argsort(np.argsort(first)) + (0 not in values)
    return numbers[places].reshape(labels.shape).astype(np.int32)


def cells(seed, shape, radius=9.0, gap=1.9):
    """Round cells on a jittered grid, many of which touch."""
    rng, step = np.random.default_rng(seed), gap * radius
    grid = np.stack(np.meshgrid(*(np.arange(0, side, step) for side in shape), indexing="ij"), -1)
    centres = grid.reshape(-1, len(shape)) + rng.uniform(
        0, step / 4, (grid[..., 0].size, len(shape))
    )
    centres = centres[(centres < np.array(shape) - 1).all(1) & (rng.random(len(centres)) < 0.8)]
    seeds = np.zeros(shape, np.int32)
    seeds[tuple(centres.round().astype(int).T)] = np.arange(1, len(centres) + 1)
    distances, nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)
    labels = seeds[tuple(nearest)]
    radii = rng.uniform(0.7 * radius, radius, len(centres) + 1)
    return in_raster_order(np.where(distances <= radii[labels], labels, 0))


def f1(found, expected, least_iou):
    both = (found > 0) & (expected > 0)
    pairs, shared = np.unique(np.stack([found[both], expected[both]]), axis=1, return_counts=True)
    sizes = [np.bincount(labels.ravel()) for labels in (found, expected)]
    matches = shared / (sizes[0][pairs[0]] + sizes[1][pairs[1]] - shared) > least_iou
    return 2 * matches.sum() / sum(np.count_nonzero(each[1:]) for each in sizes)


def stardist_fields(labels, rays=16, seed=0, noise=0.05):
    """The distance to the edge over its largest, and then noisy distances along the rays."""
    rng = np.random.default_rng(seed)
    fields = np.zeros((*labels.shape, 1 + rays), np.float32)
    for region in measure.regionprops(labels):
        depth = ndimage.distance_transform_edt(np.pad(region.image, 1))[1:-1, 1:-1]
        fields[region.slice][region.image, 0] = depth[region.image] / depth.max()
    y, x = np.nonzero(fields[..., 0] > 0.3)
    framed = np.pad(labels, 200)
    for k in range(rays):
        angle, inside = 2 * np.pi * k / rays, np.ones(len(y), bool)
        for step in range(1, 200):
            place = [
                np.round(a + 200 + step * d).astype(int)
                for a, d in ((y, np.sin(angle)), (x, np.cos(angle)))
            ]
            inside &= framed[tuple(place)] == labels[y, x]
            fields[y, x, 1 + k] += inside
            if not inside.any():
                break
    fields[..., 0] *= rng.uniform(0.9, 1, labels.shape)
    fields[..., 1:] = (fields[..., 1:] + 0.5) * rng.normal(1, noise, fields[..., 1:].shape)
    return fields


def stardist_labels(fields, grid=1, threshold=0.5, nms=0.4):
    """Greedy suppression over the whole image, with exact areas. Also returns the survivors."""
    probability, rays = np.pad(fields[2:-2, 2:-2, 0], 2), fields.shape[2] - 1
    places = np.argwhere(probability > threshold)
    places = places[np.argsort(-probability[tuple(places.T)])]
    angles = 2 * np.pi * np.arange(rays) / rays
    directions = np.stack([np.sin(angles), np.cos(angles)], -1).round(9)
    vertices = grid * places[:, None] + fields[tuple(places.T)][:, 1:, None] * directions
    polygons = shapely.make_valid(shapely.polygons(np.trunc(vertices + 1e-5)))
    tree, areas = shapely.STRtree(polygons), shapely.area(polygons)
    is_alive, kept = np.ones(len(places), bool), []
    for i in range(len(places)):
        if is_alive[i]:
            kept.append(i)
            near = tree.query(polygons[i])
            near = near[(near > i) & is_alive[near]]
            shared = shapely.area(shapely.intersection(polygons[i], polygons[near]))
            is_alive[near[shared > nms * np.minimum(areas[i], areas[near])]] = False
    labels = np.zeros(np.multiply(probability.shape, grid), np.int32)
    for number, i in enumerate(kept[::-1], 1):
        labels[draw.polygon(*vertices[i].T, labels.shape)] = number
    return in_raster_order(labels), places[kept]


def cellpose_fields(labels):
    """Flows of length 5 towards each cell's centre, and then a logit."""
    centres = np.array(ndimage.center_of_mass(labels > 0, labels, range(1, labels.max() + 1)))
    towards = centres[labels - 1] - np.moveaxis(np.indices(labels.shape), 0, -1)
    flows = 5 * towards / np.maximum(np.linalg.norm(towards, axis=-1, keepdims=True), 1.5)
    logits = np.where(labels > 0, 4, -4)[..., None]
    return np.concatenate([flows, logits], -1).astype(np.float32)
