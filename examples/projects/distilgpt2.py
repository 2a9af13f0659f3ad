"""Fine-tunes distilgpt2 for a few steps on Python's own help text. Needs transformers."""

import pydoc_data.topics
import sys

import torch
from counters import Counters
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"
BATCH, LENGTH = 2, 64


def sequences(tokenizer, count):
    text = "\n".join(pydoc_data.topics.topics.values())[: count * LENGTH * 8]
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    return tokens[: count * LENGTH].view(count, LENGTH)


def train(steps):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(NAME).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
    data = sequences(AutoTokenizer.from_pretrained(NAME), steps * BATCH)
    counters = Counters()
    for tokens in DataLoader(data, batch_size=BATCH):
        optimizer.zero_grad()
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        counters.count_step(len(tokens))
    counters.print(loss.item())


if __name__ == "__main__":
    train(int(sys.argv[1]) if len(sys.argv) > 1 else 6)
