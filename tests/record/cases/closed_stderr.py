"""Leaves two lines in results.csv, which gets the number of standard error."""

import os

os.close(2)
os.write(os.open("results.csv", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), b"a,b\n1,2\n")
