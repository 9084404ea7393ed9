"""Job folders in the real format, written without training."""

import csv
import json

import yaml

SCORED_ON = ["32 samples 0123456789abcdef"]


def write_job(sweep, words, score=0.5, *, name="val/miou", config=(), **summary):
    """The next numbered job of `sweep`. `config` has the settings that no word shows."""
    sweep.mkdir(parents=True, exist_ok=True)
    folder = sweep / str(sum(entry.is_dir() for entry in sweep.iterdir()))
    words = words.split() if isinstance(words, str) else list(words)
    settings = {"seed": 0, "batch_size": None, "num_workers": None, "ckpt_path": None}
    given = [word.lstrip("+").split("=", 1) for word in words]
    tree = {}
    for key, value in (settings | dict(config) | {k: _value(v) for k, v in given}).items():
        *owners, last = (f"{key}._option_.name" if key in ("aug", "scale") else key).split(".")
        node = tree
        for owner in owners:
            node = node.setdefault(owner, {})
        node[last] = value
    (folder / ".hydra").mkdir(parents=True)
    (folder / ".hydra/config.yaml").write_text(yaml.safe_dump(tree))
    (folder / ".hydra/overrides.yaml").write_text(yaml.safe_dump(words))
    usual = {
        "format_version": 1,
        "command": "fit",
        "dataset": "synthetic_segmentation",
        "overrides": words,
        "status": "ok",
        "error": None,
        "metric": {"name": name, "value": score},
        "scored_on": SCORED_ON,
    }
    summary["metrics"] = {name: score} | summary.get("metrics", {})
    (folder / "summary.json").write_text(json.dumps(usual | summary))
    return folder


def _value(text):
    return None if text == "null" else int(text) if text.isdecimal() else text


def write_study(sweep, scores, **more):
    """`scores` has, for each variant's words, a score for each seed."""
    for words, values in scores.items():
        for seed, value in enumerate(values):
            write_job(sweep, f"{words} seed={seed}", value, **more)
    return sweep


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def rows(sweep):
    return read_csv(sweep / "results.csv")


def jobs(sweep):
    return sorted(path.name for path in sweep.iterdir() if path.is_dir())
