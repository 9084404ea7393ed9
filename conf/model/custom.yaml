# Your own LightningModule: model._target_=my.Net +model.num_classes=dm.num_classes
_target_: ???
