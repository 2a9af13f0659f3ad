"""Charges each call of inductor's wrappers to the lines and modules that it was compiled from.

graph       reads inductor's graph, as torch prints it
wrapper     reads the wrapper, and finds the operators of that graph that each call computes
alignment   finds the operator of dynamo's graph, with its stack and modules, for each of those
placing     moves the calls in the tree, by way of `grafting`

It needs only what torch keeps in its caches, so a warm cache gives what a compilation does.
"""
