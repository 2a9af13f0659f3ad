"""A loop over distilgpt2's generate()."""

from counters import Counters
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "distilbert/distilgpt2"

model, tokenizer = AutoModelForCausalLM.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
counters = Counters()
for number in range(6):
    prompts = tokenizer([f"Chapter {number}: the", f"Step {number}: a"], return_tensors="pt")
    tokens = model.generate(**prompts, max_new_tokens=8, pad_token_id=tokenizer.eos_token_id)
    counters.count_step(len(tokens))
counters.print(tokens.tolist())
