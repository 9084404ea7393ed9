"""From the command line's words to objects. Only this package and the commands know Hydra."""
