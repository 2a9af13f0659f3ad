"""A Lightning training with validation and loader workers."""

import lightning
import torch
import torch.nn.functional as F
from counters import Counters
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = torch.rand(3, 48, 48, generator=torch.Generator().manual_seed(index))
        return F.avg_pool2d(image, 2).flip(-1), index % 10


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()
        )
        self.head = nn.Linear(32, 10)

    def loss(self, batch):
        images, labels = batch
        return F.cross_entropy(self.head(self.features(images).mean((2, 3))), labels)

    def training_step(self, batch, index):
        loss = self.loss(batch)
        self.log("loss", loss)
        return loss

    def on_train_batch_end(self, outputs, batch, index):
        counters.count_step(len(batch[0]))

    def validation_step(self, batch, index):
        self.log("validation", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


if __name__ == "__main__":
    torch.manual_seed(0)
    counters = Counters()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=6, accelerator="cpu", **quiet)
    loaders = (DataLoader(Images(count), batch_size=16, num_workers=2) for count in (200, 48))
    trainer.fit(Classifier(), *loaders)
    counters.print(trainer.callback_metrics["validation"].item())
