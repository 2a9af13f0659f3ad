"""Prints only "done"."""

import pathlib
import sys
import tempfile

library = tempfile.mkdtemp()
pathlib.Path(library, "statistics.py").write_text("print('statistics.py ran')")
sys.path.insert(0, library)
print("done")
