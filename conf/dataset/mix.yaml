# Several datasets of one task as one.

# Add parts like this: +dataset.parts.a={dataset:sintel,pass_name:final,weight:2}
_target_: densefeed.datamodules.MixDataModule
root: null  # for the parts that have none of their own
exclude: null
parts: {}
