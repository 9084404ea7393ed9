"""Small reference models. They are examples and probes of the data, not a model zoo."""
