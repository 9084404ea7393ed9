_option_: {name: none, tasks: null}
_target_: null
multiple: null  # ignored, as is align, so that a sweep can have a baseline
align: null
