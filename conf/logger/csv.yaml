# The logs that the report's curves come from. They are kept under every other logger too.
_option_: {name: csv}
