_option_: {name: unit, tasks: null}
_target_: null  # what a DataModule does by default
