"""Where a TIFF's pixels lie on the ground, and whether two TIFFs are on the same grid."""

from typing import Any, NamedTuple

import numpy as np

from densefeed.errors import file_error
from densefeed.samples import Array

_SCALE, _TIE_POINTS, _MATRIX, _KEYS = 33550, 33922, 34264, 34735
_TAGS = (_SCALE, _TIE_POINTS, _MATRIX, _KEYS, 34736, 34737, 50844)
_RASTER_TYPE, _GEOGRAPHIC_CRS, _PROJECTED_CRS = 1025, 2048, 3072
_PIXEL_IS_POINT, _USER_DEFINED = 2, 32767
_MOST_SHIFT = 0.1  # pixels; tools round the numbers of a transform differently


class Grid(NamedTuple):
    """A file's pixel grid.

    Attributes:
        size: The height and width in pixels.
        transform: float64 [2,3], from a pixel corner's (column, row, 1) to map coordinates.
        epsg: The code of the coordinate reference system, if it has one.
        tags: The GeoTIFF tags, as tifffile's `extratags` takes them.
    """

    path: str
    size: tuple[int, int]
    transform: Array | None
    epsg: int | None
    tags: list[Any]

    def __str__(self) -> str:
        text = f"{self.size[0]}x{self.size[1]} pixels"
        if self.transform is not None:
            (width, _, left), (_, height, top) = self.transform
            text += f" of {width:.10g} by {height:.10g} from ({left:.12g}, {top:.12g})"
        return f"{text} in EPSG:{self.epsg}" if self.epsg else text


def grid_of(page: Any, path: str) -> Grid:
    """The grid of one of tifffile's pages."""
    tags = [page.tags[code].astuple() for code in _TAGS if code in page.tags]
    scale, tie, matrix, directory = map(page.tags.valueof, (_SCALE, _TIE_POINTS, _MATRIX, _KEYS))
    keys = {} if directory is None else dict(zip(directory[4::4], directory[7::4], strict=False))
    transform = None
    if scale is not None and tie is not None:
        left, top = tie[3] - tie[0] * scale[0], tie[4] + tie[1] * scale[1]
        transform = np.array([[scale[0], 0, left], [0, -scale[1], top]], float)
    elif matrix is not None:
        transform = np.array(matrix, float).reshape(4, 4)[:2, [0, 1, 3]]
    if transform is not None and keys.get(_RASTER_TYPE) == _PIXEL_IS_POINT:
        transform[:, 2] -= transform[:, :2].sum(1) / 2
    code = keys.get(_PROJECTED_CRS, keys.get(_GEOGRAPHIC_CRS))
    epsg = int(code) if code and code != _USER_DEFINED else None
    return Grid(path, (int(page.imagelength), int(page.imagewidth)), transform, epsg, tags)


def require_same_grid(mask: Grid, image: Grid) -> None:
    """Refuse a mask on another grid. Without georeferencing, only the sizes must be equal."""
    same = mask.size == image.size
    if mask.epsg and image.epsg and mask.epsg != image.epsg:
        same = False
    if mask.transform is not None and image.transform is not None:
        height, width = image.size
        corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
        shift = np.abs((mask.transform - image.transform) @ corners).max()
        if shift > _MOST_SHIFT * np.hypot(*image.transform[:, :2]).min():
            same = False
    if not same:
        raise file_error(
            mask.path,
            f"is on another grid than {image.path}: it has {mask}, and the image has {image}",
            "Resample it onto the image's grid, as with rio warp --like, or leave the sample out"
            " with dataset.exclude.",
        )
