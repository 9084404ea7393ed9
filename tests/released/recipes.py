"""Data states of the recipes, whose steps a checkpoint stores as text.

`python recipes.py > recipe_states/COMMIT.json`, with that release on the
path, records the states of the recipes that it has.
"""

import json
import sys

import densefeed

SMALL = "dataset.num_samples=8 dataset.size=[32,48] crop.size=[24,32] global_batch_size=2"
FLOW = f"dataset=synthetic_flow {SMALL}"
PHOTOS = f"dataset=synthetic_segmentation {SMALL}"
CASES = {
    "raft": f"experiment=raft_chairs {FLOW}",
    "sea_raft": f"experiment=sea_raft_spring {FLOW}",
    "pwcnet": f"experiment=pwcnet_chairs_things {FLOW}",
    "mmseg": f"experiment=mmseg_voc {PHOTOS}",
    "mask2former": f"experiment=mask2former_ade20k {PHOTOS}",
    "unimatch": f"scale=unimatch crop=random strong=unimatch aug.blur.p=0.5 {PHOTOS}",
    "second": "dataset=synthetic_lidar dataset.num_samples=8 aug=second global_batch_size=2",
}


def record(words):
    dm = densefeed.load(*words.split(), "num_workers=0")
    batches = iter(dm.train_dataloader())
    next(batches)
    return {"state": dm.state_dict(), "next": next(batches)["id"]}


if __name__ == "__main__":
    records = {}
    for name, words in CASES.items():
        try:
            records[name] = record(words)
        except densefeed.ConfigError as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
    json.dump(records, sys.stdout, indent=0)
