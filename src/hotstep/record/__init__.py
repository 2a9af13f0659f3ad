"""The recorder. Nothing here imports numpy or torch before the program has had its turn."""
