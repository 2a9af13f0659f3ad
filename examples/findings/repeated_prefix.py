"""A decoder reads its whole text for each token. With --healthy, it keeps keys and values."""

import sys

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Embedding(100, 256), nn.Linear(256, 3 * 256)
        self.head = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 100))

    def forward(self, tokens, cache=None):
        query, key, value = self.project(self.embed(tokens))[:, None].chunk(3, -1)
        if cache is not None:
            key, value = torch.cat([cache[0], key], 2), torch.cat([cache[1], value], 2)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=not cache)
        return self.head(mixed[:, 0])[:, -1].argmax(1, keepdim=True), (key, value)


@torch.no_grad()
def main(healthy, steps=120):
    model, text, cache = Decoder(), torch.randint(100, (1, 32)), None
    for _ in range(steps):
        given = (text[:, -1:], cache) if healthy and cache else (text,)
        token, cache = model(*given)  # found here
        text = torch.cat([text, token], 1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(healthy="--healthy" in sys.argv)
