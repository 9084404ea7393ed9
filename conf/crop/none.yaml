_option_: {name: none, tasks: null}
_target_: null
size: null  # ignored, so that a sweep over crop.size can have a baseline
