_option_: {name: none}
_target_: null
severity: null  # ignored, so that a sweep can have a baseline
