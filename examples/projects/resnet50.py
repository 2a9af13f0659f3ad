"""SGD on transformers' ResNet-50, from random weights."""

import torch
from counters import Counters
from torch.utils.data import DataLoader, TensorDataset
from transformers import ResNetConfig, ResNetForImageClassification

torch.manual_seed(0)
model = ResNetForImageClassification(ResNetConfig(num_labels=10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
data = TensorDataset(torch.randn(30, 3, 96, 96), torch.randint(10, (30,)))
counters = Counters()
for images, labels in DataLoader(data, batch_size=4):
    optimizer.zero_grad()
    loss = model(pixel_values=images, labels=labels).loss
    loss.backward()
    optimizer.step()
    counters.count_step(len(images))
counters.print(loss.item())
