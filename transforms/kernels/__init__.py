"""Pure array kernels under the steps."""
