"""The compiled array kernels that the image steps use."""
