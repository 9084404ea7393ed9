"""Which samples a run has. Nothing here decodes a file, or knows Lightning."""
