# The reference model that suits the dataset.
_target_: null
lr: null
