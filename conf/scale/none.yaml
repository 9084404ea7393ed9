_option_: {name: none, tasks: null}
_target_: null
size: null  # ignored, so that a sweep over scale.size can have a baseline
