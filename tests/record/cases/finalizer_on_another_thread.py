"""Prints "done". Tcl aborts if another thread collects the cycle."""

import time
import tkinter


class Figure:
    def __init__(self):
        self.interpreter, self.cycle = tkinter.Tcl(), self


Figure()
time.sleep(1)
print("done")
