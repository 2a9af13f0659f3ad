"""Prints 1. The hook raises if it hears of a return and not of the call."""

import profile

print(profile.Profile().runcall(lambda: 1))
