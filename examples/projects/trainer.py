"""A transformers Trainer on a small GPT-2, with gradient accumulation and evaluation."""

import tempfile

import torch
from counters import Counters
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

BATCH, ACCUMULATION = 4, 3


class Counting(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        counters.count_step(BATCH * ACCUMULATION)


def texts(count):
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(1000, (count, 32))]


torch.manual_seed(0)
counters = Counters()
sizes = {"vocab_size": 1000, "n_embd": 128, "n_layer": 2, "n_head": 4, "n_positions": 32}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=ACCUMULATION,
        num_train_epochs=2,
        eval_strategy="steps",
        eval_steps=4,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = Trainer(
        model, arguments, train_dataset=texts(120), eval_dataset=texts(40), callbacks=[Counting()]
    )
    counters.print(trainer.train().training_loss)
