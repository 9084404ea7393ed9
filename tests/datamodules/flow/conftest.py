import functools

import pytest

from tests.support import trees

WRITERS = {
    "FlyingChairs_release": functools.partial(trees.chairs, split="112112"),
    "FlyingChairs2": trees.chairs2,
    "FlyingThings3D": trees.things,
    "FlyingThings3D_subset": trees.things_subset,
    "FlyingThings3D_HalfRes": functools.partial(trees.things, extension="flo", scenes=3),
    "MPI-Sintel": trees.sintel,
    "KITTI2012": functools.partial(trees.kitti, camera="colored_0"),
    "KITTI2015": trees.kitti,
    "HD1K": trees.hd1k,
    "Middlebury": trees.middlebury,
    "spring": trees.spring,
    "mine": trees.flow_folder,
}


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    """A folder with a small generated copy of every flow dataset. No test may change it."""
    root = tmp_path_factory.mktemp("downloads")
    for name, write in WRITERS.items():
        write(root / name)
    unused = root / "FlyingThings3D_HalfRes/frames_cleanpass/all_unused_files.txt"
    trees.save(unused, "TRAIN/A/0001/left/0006.png\n")
    return root
