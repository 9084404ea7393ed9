"""The examples that docs/extending.md links to run."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.mark.parametrize(
    ("name", "shape"), [("own_task.py", "[2, 16, 16]"), ("own_store.py", "[4, 32, 48]")]
)
def test_an_example_gives_a_batch(name, shape, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == shape


def test_the_example_task_scores_saved_predictions(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    for folder, height in (("data", 1), ("predicted", 3)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a.npy", np.full((32, 48), height, np.float32))
    Image.new("RGB", (48, 32)).save(tmp_path / "data/a.png")
    score = cli(
        *("command=score", "mode=val_notrain", "dataset=none"),
        "++dataset._target_=own_task.HeightDataModule",
        f"++dataset.root={tmp_path / 'data'}",
        f"prediction_dir={tmp_path / 'predicted'}",
    )
    assert score.error is None, score.error
    assert score.summary["metrics"] == {"mae": pytest.approx(2)}
