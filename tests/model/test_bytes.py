"""Each rule for an operator's bytes, against the tensors that torch really passes and returns."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hotstep.model import torch_names as names
from hotstep.model.bytes import HAVE_RULES, bytes_a_call
from hotstep.model.inputs import Tensor

# These read only a part of an input, or write one without reading it.
PARTIAL = {names.EMBEDDING, names.INDEX_SELECT, names.GATHER, names.NLL_LOSS}
PARTIAL |= {names.NLL_LOSS_BACKWARD, *names.OVERWRITING, *names.LIKE_SECOND}


def held(tensor):
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return torch.Size(sizes).numel() * tensor.element_size()


class Compare(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result, name = operator(*args, **kwargs or {}), operator._schema.name
        if name in HAVE_RULES:
            given = [
                (at, t) for at, a in enumerate(args) for t in tree_leaves(a) if torch.is_tensor(t)
            ]
            tensors = [
                Tensor(at, str(t.dtype)[6:], list(t.shape), list(t.stride())) for at, t in given
            ]
            texts = [
                json.dumps(a)
                if isinstance(a, int | list) and not any(map(torch.is_tensor, tree_leaves(a)))
                else ""
                for a in args
            ]
            outputs = [t for t in tree_leaves(result) if torch.is_tensor(t)]
            true = sum(map(held, [*(t for _, t in given), *outputs]))
            self.found.append((name, bytes_a_call(name, tensors, texts), true))
        return result


def given(*shape):
    return torch.rand(shape, requires_grad=True)


PROGRAMS = {
    "transformer": lambda: nn.TransformerEncoderLayer(256, 2, 512, 0, "gelu")(given(16, 8, 256)),
    "convolutions": lambda: nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=2, dilation=2),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(8, 4, 3, 2, output_padding=1, groups=2),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(3, 2, 1, (1, 1), ceil_mode=True),
    )(given(4, 3, 32, 32)),
    "elementwise": lambda: torch.where(
        given(64, 1) > given(64), given(64, 64).double() * given(64), torch.tensor(2.0)
    ),
    "reductions": lambda: given(8, 64, 32).sum(1).mean(-1, keepdim=True).softmax(0),
    "joins": lambda: torch.cat([given(8, 64), given(24, 64)]) @ given(64),
    "embedding": lambda: functional.embedding(torch.arange(9), given(100, 64)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_bytes_are_those_of_the_inputs_and_outputs(name):
    with Compare() as compared:
        PROGRAMS[name]().sum().backward()
    assert len(compared.found) > 2
    for operator, ours, true in compared.found:
        if operator in PARTIAL:
            assert ours <= true, operator
        else:  # but for statistics that are kept for backward
            assert ours == pytest.approx(true, rel=0.01), operator


def test_only_the_rows_that_are_looked_up_are_read():
    table, picks = Tensor(0, "float32", [50_000, 64], None), Tensor(1, "int64", [2, 5], None)
    assert bytes_a_call(names.EMBEDDING, [table, picks], []) == 80 + 2 * 10 * 64 * 4
