"""A chain is evaluated by recursion, two frames a link. With --healthy, by a loop."""

import sys

import torch


def value(chain, index):
    return torch.ones(4) if index < 0 else apply(chain, index)  # found here


def apply(chain, index):
    return value(chain, index - 1) * chain[index]


def main(healthy, links=420):
    chain = [1.001] * links
    if not healthy:
        return value(chain, links - 1)
    result = torch.ones(4)
    for factor in chain:
        result = result * factor
    return result


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
