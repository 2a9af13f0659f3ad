"""Prints "[Box(n=4)]"."""

import dataclasses
import multiprocessing


@dataclasses.dataclass
class Box:
    n: int


def square(n):
    return Box(n * n)


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [2]))
