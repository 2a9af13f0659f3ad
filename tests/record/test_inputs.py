"""What a plain recording learns of inputs, against torch's own counts and what was planted."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import hotstep
from hotstep.model.run import Padding
from tests.record.helpers import by, record


def true_flops(program):
    with FlopCounterMode(display=False) as counter:
        program()
    return counter.get_total_flops()


def our_flops(profile):
    return sum(row["flops"] for row in profile.ops().rows)


def signatures(profile, name):
    data = profile.data
    pairs = zip(data.signatures.node, data.signatures.signature, strict=True)
    return [data.signatures.table[s] for node, s in pairs if data.frame_of(node).name == name]


def test_fixed_shapes_are_exact_although_few_calls_are_looked_at(spend):
    cell, head = nn.Linear(4, 4), nn.Conv1d(1, 2, 3, stride=2)

    def program():
        for _ in range(3):
            state = torch.ones(2, 4)
            for _ in range(400):  # which uses up the looking before the head is reached
                state = cell(state).tanh()
            head(state[:, None]).sum().backward()
            hotstep.step()

    profile = record(program)
    assert our_flops(profile) == true_flops(program)
    assert by(profile.ops().rows, "name")["aten::tanh"]["bytes"] == 1200 * 2 * 8 * 4
    assert not profile.data.shapes


def test_looking_stops_unless_time_pays_for_it(spend):
    def program(pause):
        for length in [1] * 500 + [2] * 500:
            torch.ones(length, requires_grad=True).exp().sum().backward()
            spend(pause)

    def longest(pause):
        (signature,) = signatures(record(lambda: program(pause)), "aten::exp")
        return signature.operands[0].shape

    assert (longest(0), longest(2_000_000)) == ([1], [2])


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(8, 8) for _ in range(10)))

    @torch.no_grad()
    def generate(self, tokens, pause):
        sequence = torch.ones(1, 1, 8)
        for _ in range(tokens):
            sequence = torch.cat([sequence, self.layers(sequence)[:, -1:]], 1)
            pause()


@pytest.mark.parametrize("shapes", [False, True])
def test_one_long_generation_has_its_range_its_growth_and_its_flops(spend, shapes):
    model = Decoder()

    def program():
        model.generate(600, lambda: spend(2_000_000))

    profile = record(program, shapes=shapes)
    assert our_flops(profile) == pytest.approx(true_flops(program), rel=0 if shapes else 0.35)
    assert {s.operands[0].grows for s in signatures(profile, "aten::linear")} == {1}
    rows = [row for row in profile.ops(shapes=True).rows if row["name"] == "aten::addmm"]
    assert all(row["shapes"][1][0].startswith("1…") for row in rows)
    assert len(rows) <= 2


def test_a_range_is_whole_although_few_of_its_shapes_are_kept(spend):
    model = Decoder()
    profile = record(lambda: model.generate(100, lambda: spend(50_000_000)))
    assert {s.operands[0].sizes[1] for s in signatures(profile, "aten::linear")} == {"1…100"}
    assert our_flops(profile) == pytest.approx(
        true_flops(lambda: model.generate(100, int)), rel=0.2
    )


def test_lengths_that_are_only_sorted_do_not_grow():
    def program():
        for length, repeats in enumerate([3, 1, 4, 1, 5, 9, 2, 6, 5, 3], 1):
            for _ in range(repeats):
                torch.ones(2, length).relu()

    (signature,) = signatures(record(program), "aten::relu")
    assert (str(signature), signature.operands[0].grows) == ("float32[2, 1…10]", -1)


def test_types_layouts_and_switches():
    model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    image = torch.ones(2, 3, 8, 8).to(memory_format=torch.channels_last)

    def program():
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(image).float().sum()
        with torch.autograd.set_detect_anomaly(True):
            loss.backward()

    profile = record(program)
    (signature,) = signatures(profile, "aten::convolution")
    assert (signature.dtype, signature.operands[0].layout) == ("bfloat16", "channels_last")
    switches = profile.data.run.switches
    assert (switches.autocast, switches.anomaly_detection) == ("bfloat16", True)
    assert (switches.deterministic, switches.threads) == (False, torch.get_num_threads())
    plain = record(lambda: model(image)).data.run.switches
    assert (plain.autocast, plain.anomaly_detection) == ("", False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_denormals_are_seen_in_inputs_and_not_in_outputs(dtype):
    normal = torch.full((64, 64), -1.0, dtype=dtype)
    tiny = normal * torch.finfo(dtype).tiny / 4

    def program():
        torch.mm(normal, tiny)
        torch.exp(normal * 0, out=tiny)

    data = record(program).data
    names = (data.frame_of(node).name for node in data.signatures.node)
    shares = dict(zip(names, data.signatures.denormals, strict=True))
    assert (shares["aten::mm"], shares["aten::exp"]) == (0.5, 0)


def test_unusual_tensors_are_left_alone():
    class Counting(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.calls += 1
            return operator(*args, **kwargs or {})

    dense, model = torch.eye(64), Masked()

    def program():
        torch.ones(64, 64, device="meta") * 2
        torch.vmap(torch.exp)(torch.ones(2, 64, 64))
        torch.func.functionalize(torch.exp)(dense)
        torch.nested.nested_tensor([dense, dense[:3]], layout=torch.jagged) * 2
        torch.mm(dense.to_sparse(), dense)
        torch.ones(8192)[::2].exp()
        with Counting() as counting:
            model(dense, mask=torch.ones(2, 5, dtype=torch.long))
        return counting.calls

    with hotstep.profile() as recording:
        calls = program()
    assert calls == program()
    assert None in [row["flops"] for row in recording.result.ops().rows]  # the sparse product's


class Masked(nn.Module):
    def forward(self, x, mask=None, **others):
        return x + 1


KEPT = torch.arange(10) < torch.tensor([[2], [6]])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("attention_mask", lambda model, x: model(x, attention_mask=KEPT.long())),
        ("attention_mask", lambda model, x: model(x, features={"attention_mask": KEPT.flip(1)})),
        ("mask", lambda model, x: model(x, KEPT[:, None, None].float())),
        ("src_key_padding_mask", lambda model, x: model(x, src_key_padding_mask=~KEPT)),
        ("attn_mask", lambda model, x: model(x, attn_mask=KEPT.float().log())),
        (None, lambda model, x: model(x, torch.ones(6, 6).tril())),
        (None, lambda model, x: model(x, nn.Transformer.generate_square_subsequent_mask(6))),
        (None, lambda model, x: model(x, torch.tensor([[1, 0, 1], [0, 1, 0]]))),
        (None, lambda model, x: model(x, loss_mask=KEPT)),
    ],
)
def test_padding(name, call):
    found = record(lambda: call(Masked(), torch.ones(2))).data.run.padding
    shares = pytest.approx(0.6), pytest.approx(0.4)
    assert found == ([Padding("Masked", name, 1, 10, *shares)] if name else [])
