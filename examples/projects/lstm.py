"""A word-level LSTM with tied embeddings, whose state carries over from batch to batch."""

import torch
from counters import Counters
from torch import nn

WORDS, WIDTH, BATCH, LENGTH = 2000, 128, 8, 20


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, 2, dropout=0.2, batch_first=True)
        self.decoder = nn.Linear(WIDTH, WORDS)
        self.decoder.weight = self.embedding.weight

    def forward(self, words, state):
        outputs, state = self.lstm(self.embedding(words), state)
        return self.decoder(outputs), tuple(part.detach() for part in state)


torch.manual_seed(0)
model, criterion = LanguageModel(), nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters())
counters, state = Counters(), None
for text in torch.randint(WORDS, (40, BATCH, LENGTH + 1)):
    optimizer.zero_grad()
    scores, state = model(text[:, :-1], state)
    loss = criterion(scores.flatten(0, 1), text[:, 1:].flatten())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    optimizer.step()
    counters.count_step(len(text))
counters.print(loss.item())
