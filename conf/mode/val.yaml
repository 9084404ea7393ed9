name: val
