_option_: {name: none, tasks: null}
_target_: null
size: null  # ignored, as are the rest, so that a sweep can have a baseline
degrees: null
