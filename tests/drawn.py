"""Synthetic pictures."""

import numpy as np
from scipy import ndimage

HAEMATOXYLIN = np.array([0.60, 0.75, 0.28]) / np.linalg.norm([0.60, 0.75, 0.28])
EOSIN = np.array([0.12, 0.93, 0.35]) / np.linalg.norm([0.12, 0.93, 0.35])


def he_image(seed, shape, stains=(HAEMATOXYLIN, EOSIN), strength=1.0):
    """Nuclei of nearly pure haematoxylin in fibres of nearly pure eosin, as uint8."""
    rng = np.random.default_rng(seed)

    def field(sigma):
        values = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
        return values / values.std()

    nuclei = np.clip(2 * field(3) - 1.5, 0, 1)
    amounts = [nuclei * (1.6 + 0.2 * field(1)), (1 - nuclei) * (0.6 + 0.12 * field((1, 4)))]
    density = strength * np.stack(amounts, -1).clip(0) @ np.array(stains)
    return (255 * np.exp(-density)).round().astype(np.uint8)
