"""A slide that only OpenSlide reads."""

import tifffile
from reference import random_image

SCAN = random_image(1, (128, 192, 3))


def write_leica():
    """A scan at (700, 100) on a slide of 1000 x 300 pixels, of which the rest is unscanned."""
    levels = [SCAN, SCAN[::3, ::3]]
    sizes = "".join(
        f'<dimension sizeX="{level.shape[1]}" sizeY="{level.shape[0]}" r="{i}" ifd="{i}"/>'
        for i, level in enumerate(levels)
    )
    text = (
        '<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="500000" sizeY="150000"><barcode>YQ==</barcode>'
        f"<image><pixels>{sizes}</pixels>"
        '<view sizeX="96000" sizeY="64000" offsetX="350000" offsetY="50000"/><scanSettings>'
        "<objectiveSettings><objective>20</objective></objectiveSettings>"
        "<illuminationSettings><illuminationSource>brightfield</illuminationSource>"
        "</illuminationSettings></scanSettings></image></collection></scn>"
    )
    with tifffile.TiffWriter("in.scn") as tiff:
        for level in levels:
            tiff.write(level, tile=(64, 64), compression="zlib", description=text, metadata=None)
