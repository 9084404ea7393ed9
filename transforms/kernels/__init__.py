"""Pure array kernels under the image steps."""
