"""Decides which samples a run has, and in which split. Nothing here imports Lightning."""
