"""Prints 1."""

import hotstep


def work():
    pass


with hotstep.profile() as recording:
    work()
print(sum(row["calls"] for row in recording.result.functions().rows if row["name"] == "work"))
