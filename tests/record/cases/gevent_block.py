"""Prints "done"."""

from gevent import monkey

monkey.patch_all()

import time  # noqa: E402

import hotstep  # noqa: E402

with hotstep.profile(output="gevent.hotstep"):
    time.sleep(0.01)
print("done")
