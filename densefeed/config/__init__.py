"""Turns overrides and YAML files into objects, using Hydra."""
