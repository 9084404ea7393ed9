"""The manual's tables of datasets and recipes say what the code does."""

import re
from pathlib import Path

import yaml

from densefeed.cli import listing
from densefeed.config.options import config_text, read_option

PAGE = Path(__file__).parent.parent / "docs/datasets.md"


def table(header):
    """The cells of each row, without their markup, by the row's first cell."""
    text = PAGE.read_text("utf-8").partition(f"\n{header}\n")[2].partition("\n\n")[0]
    lines = re.sub(r"\]\(.*?\)|[`\[]", "", text).splitlines()[1:]
    return {row[0]: row[1:] for row in (line.strip("| ").split(" | ") for line in lines)}


def test_each_dataset_has_its_row():
    rows = table("| `dataset=` | task | class | validation split |")
    expected = {
        name: [
            " ".join(tasks) or "any one",
            read_option("dataset", name)["_target_"].split(".")[-1],
        ]
        for name, tasks, _ in listing.datasets()
    }
    assert {name: [task.lower(), cls] for name, (task, cls, _) in rows.items()} == expected


def test_each_recipe_has_its_row():
    def row(name):
        text = config_text(name)
        datasets = ", ".join(re.findall(r"override dataset\S*: (\S+)", text))
        config = yaml.safe_load(text)
        crop = "x".join(map(str, config.get("recipe", {}).get("crop_size", ["none"])))
        return [datasets, crop, str(config["global_batch_size"])]

    rows = table("| `experiment=` | `dataset=`, `val_dataset=` | crop | global batch |")
    assert rows == {name: row(name) for name, _, _ in listing.experiments()}
