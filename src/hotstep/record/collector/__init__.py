"""The two collectors, which turn calls into a tree. `interface` is what they share."""
