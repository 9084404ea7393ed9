import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Keeps generated data out of the user's own cache, and shares it between xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "densefeed-cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DENSEFEED_CACHE", str(folder))
        patch.delenv("DENSEFEED_DATA", raising=False)
        yield folder


@pytest.fixture(scope="session")
def real_data():
    """The folder of real samples, which may not be redistributed. CI must have it."""
    folder = Path(os.environ.get("DENSEFEED_SAMPLES", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real samples in {folder}")
    return folder
