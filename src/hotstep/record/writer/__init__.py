"""Turns what is in a spool into a profile, and saves it.

Under `hotstep run` this is a process of its own, `main`. A block that has no file to keep up to
date calls `spool_reader` itself, once its hooks are off.
"""
