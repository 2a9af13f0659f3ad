"""Prints "[15]": the handler has run when pause() returns."""

import os
import signal
import subprocess

received = []
signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
subprocess.Popen(["sh", "-c", f"sleep 0.4; kill -TERM {os.getpid()}"])
signal.pause()
print(received)
