"""The public names. This layer wires the others together."""
