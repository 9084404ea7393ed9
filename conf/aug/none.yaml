_option_: {name: none}
