_option_: {name: none}
_target_: null
size: null  # ignored, so that a sweep over scale.size can have a baseline
