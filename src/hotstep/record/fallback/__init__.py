"""The collector that needs no compiler: a profile hook in Python, and torch.profiler's operators.

It stands in for native/core.cpp, so steps, modules and the finished profile come from the same
code. The hook only writes a diary. When a window closes, the diary and Kineto's operators are
played into the tree in order of time, and both are dropped.
"""
