_option_: {name: none, tasks: null}
