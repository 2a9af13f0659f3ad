"""Something that measures beside the collector, such as memory or the device."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from hotstep.model.profile import Profile
    from hotstep.record.native_recorder import NativeRecorder

# Modules of this package with `create(recorder) -> Probe | None`, called once torch is imported.
PROBES: tuple[str, ...] = ("compilations", "memory", "device.probe")


class Probe:
    """Its methods run unrecorded, with the program's clock stopped."""

    def __init__(self, recorder: "NativeRecorder") -> None:
        self.recorder = recorder

    def recording_begins(self) -> None:
        """The hooks are on. A probe that is made later, when torch is imported, hears nothing."""

    def backward_begins(self, arguments: tuple[Any, ...]) -> None:
        """With the arguments of `Tensor.backward`, `autograd.backward` or `autograd.grad`."""

    def compiler_returned(self) -> bool:
        """Whether it finds that something was compiled."""
        return False

    def step_ended(self, records_next: bool) -> None:
        """The steps so far are in `recorder.steps`."""

    def stop(self, error: BaseException | None) -> None:
        """The hooks are off. `error` is what the program raised, if anything."""

    def abandon(self) -> None:
        """Undoes what it has changed, in a forked child."""

    def add_to(self, profile: "Profile", node_of: "NDArray[Any]") -> "Profile":
        """Adds what it has measured so far. Snapshots call this too, from another thread.

        `node_of` gives the profile's node for each of the collector's, or -1.
        """
        return profile
