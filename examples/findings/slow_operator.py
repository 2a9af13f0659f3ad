"""A product in float16, which few CPUs have instructions for. With --healthy, it is in float32."""

import sys

import torch

import hotstep


def main(healthy, steps=20):
    points = torch.randn(256, 256).to(torch.float32 if healthy else torch.float16)
    for _ in range(steps):
        products = points @ points  # found here
        products.max()
        hotstep.step()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
