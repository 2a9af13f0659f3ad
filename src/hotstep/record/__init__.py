"""The recorder. Only `writer` imports numpy, and nothing imports torch before the program has."""
