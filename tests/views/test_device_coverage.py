"""A recording has the device, and calls into its runtime, for only some of its steps."""

from hotstep.model.run import Device
from hotstep.views import view
from hotstep.views.diff import diff
from tests.trees import tree


def recording(covered):
    """Each of ten steps spends 300 ns in aten::mm, and 700 ns more launching its kernel."""
    seen, rest = 700 * covered, 10_000 - 700 * covered
    return tree(
        f"""
        op aten::mm calls=10 steady_calls=10 self={rest} steady={rest}
          runtime cudaLaunchKernel calls={covered} steady_calls={covered} self={seen} steady={seen}
            kernel gemm calls={covered} device={50 * covered}
        """,
        steps=10,
        recorded_steps=10,
        steady_steps=10,
        device_steps=covered,
        device=Device(50 * covered, 950 * covered, 0),
    )


def test_a_diff_does_not_depend_on_how_many_steps_were_covered():
    rows = diff([recording(2)], [recording(5)], "ops").rows
    keys = ("before_ns", "after_ns", "before_calls", "after_calls")
    assert {row["name"]: [row[key] for key in keys] for row in rows} == {
        "aten::mm": [300, 300, 1, 1],
        "cudaLaunchKernel": [700, 700, 1, 1],
    }


def test_the_summary_has_one_step_of_the_runtime_and_of_the_device():
    summary = view(recording(2), "summary")
    (ops,) = [table for table in summary.sections if table.view == "ops"]
    assert {row["name"]: (row["calls"], row["self_ns"]) for row in ops.rows} == {
        "aten::mm": (1, 300),
        "cudaLaunchKernel": (1, 700),
    }
    assert (
        "The host bounds the step: the device is busy 50 ns (5%) and idle 950 ns." in summary.lead
    )
