"""Reads the windows that probes/device saved, and hangs their kernels on the tree."""
