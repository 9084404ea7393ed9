name: val_notrain
