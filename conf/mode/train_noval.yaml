name: train_noval
