"""Profiles whose every number is known."""

import numpy as np

from hotstep.model.builder import Builder
from hotstep.model.frames import Kind
from hotstep.model.run import Run
from hotstep.model.steps import Steps
from tests.trees import tree

SOURCES = {
    "train.py": {1: "def main():", 3: "    loss = net(x)", 4: "    loss.backward()"},
    "model.py": {
        11: "        x = self.stem(x)",
        12: "        return self.head(x)  # the logits",
        21: "        return x @ self.weight",
        31: "        return x.relu() @ self.weight",
    },
}


def training(head_ms=6):
    """Milliseconds: the stem has 4 forward and 12 backward, the head `head_ms` + 1 and 10."""
    ms = np.full(2, 1e6)
    steps = Steps.of(
        wall_ns=17.5 * ms,
        data_ns=0 * ms,
        forward_ns=5.5 * ms,
        backward_ns=11 * ms,
        optimizer_ns=0 * ms,
        other_ns=ms,
    )
    return tree(
        f"""
        main train.py:1 self=2e6
          module Net @3 calls=2
            Net.forward model.py:10 @3 calls=2
              module Net.stem @11 calls=2
                Module._call_impl torch/nn/modules/module.py:90 @11 calls=2
                  Stem.forward model.py:20 @91 calls=2
                    op aten::mm @21 calls=2 self=4e6 id=stem
              module Net.head @12 calls=2
                Head.forward model.py:30 @12 calls=2
                  op aten::relu @31 calls=2 self=1e6
                  op aten::mm @31 calls=2 self={head_ms}e6 id=head
          builtin run_backward @4 calls=2
            backward MmBackward0 origin=stem calls=2 self=12e6
            backward MmBackward0 origin=head calls=2 self=10e6
        """,
        title="train.py",
        steps=steps,
        sources=SOURCES,
    )


def large(size):
    """A tree of this many nodes, six callees to a call, with 5,000 functions and 300 operators."""
    builder, random = Builder({"self_ns", "calls"}), np.random.default_rng(0)
    nodes = [builder.thread()]
    for index, self_ns in enumerate(random.lognormal(9, 2, size - 2).round().tolist()):
        if index < size // 6:
            number = index % 5000
            frame = builder.frame(
                Kind.PYTHON, f"function_{number}", f"part{number % 40}.py", number
            )
        else:
            frame = builder.frame(Kind.OPERATOR, f"aten::op{index % 300}")
        nodes.append(builder.node(nodes[index // 6], frame, 1 + index % 997))
        builder.add(nodes[-1], self_ns=self_ns + 1, calls=1)
    return builder.build(Run("native", title="large.py"))
