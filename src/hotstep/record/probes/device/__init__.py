"""Kernels, copies and synchronisations, from PyTorch's Kineto in bounded windows of steps."""
