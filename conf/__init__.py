"""The Hydra configs. Hydra finds a packaged folder only if it has this file."""
