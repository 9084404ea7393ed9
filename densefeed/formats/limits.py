"""Limits on the sizes that a file's header may claim."""

from densefeed.errors import DataError, damaged
from densefeed.storage.store import TILES_ADVICE, PathLike

MAX_PIXELS = 1 << 26  # eight times Spring's 4K ground truth
MAX_SIDE = 32_000  # OpenCV warps through 16-bit coordinates
MAX_POINTS = 1 << 24
MAX_BOXES = 10_000
MOST_INFLATION = 1032  # the deflate format's highest compression ratio


def check_point_count(path: PathLike, points: int) -> None:
    if not 0 <= points <= MAX_POINTS:
        raise DataError(
            f"{path} claims {points:,} points, outside the limit of {MAX_POINTS:,}. If it is not"
            " damaged, cut it into tiles."
        )


def check_size(path: PathLike, height: int, width: int) -> None:
    """Refuse an image size outside the limits. Call this before allocating the image."""
    if min(height, width) < 1 or max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        limits = f"1 to {MAX_SIDE:,} a side and {MAX_PIXELS:,} in all"
        problem = f"claims {height}x{width} pixels, outside the limits of {limits}"
        raise damaged(path, problem) if min(height, width) < 1 else oversized(path, problem)


def oversized(path: PathLike, problem: str) -> DataError:
    return DataError(
        f"{path} {problem}. Cut it into tiles, or leave the sample out with dataset.exclude."
        f" {TILES_ADVICE}"
    )


def overclaimed(path: PathLike, height: int, width: int) -> DataError:
    return damaged(path, f"claims {height}x{width} pixels, more than it holds")
