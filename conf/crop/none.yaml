_option_: {name: none}
_target_: null
size: null  # ignored, so that a sweep over crop.size can have a baseline
