_target_: densefeed.datamodules.SemanticKittiDataModule
root: null
val_split: null
split_seed: 0
exclude: null
train_sequences: null  # such as [0,1,2]; null is the official list
val_sequences: null
test_sequences: null
sweeps: null  # the scans in a cloud, counting the key scan (null is 1)
