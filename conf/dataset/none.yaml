# For val_dataset: validate on the dataset's own held-out part.
_target_: null
