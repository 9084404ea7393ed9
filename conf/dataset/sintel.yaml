# MPI Sintel: scenes of an animated film with dense flow, in a clean and a final pass.
_target_: densefeed.datamodules.SintelDataModule
root: null
val_split: null
split_seed: 0
exclude: null
occlusions: false
pass_name: clean  # or final, both
mask_invalid: true
