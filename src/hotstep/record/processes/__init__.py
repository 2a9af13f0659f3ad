"""The program, its ranks, its workers and its writer."""

import os

from hotstep.errors import HotstepError

if os.name != "posix":
    raise HotstepError("recording needs Linux or macOS; record under WSL, and open the file here")
