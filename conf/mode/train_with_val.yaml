name: train_with_val
