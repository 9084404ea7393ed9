_option_: {name: unit}
_target_: null  # what a DataModule does by default
