"""How every benchmark states a result."""


def report(measure, value, target="", met=None):
    """Print one line. `met` is None for a figure that has no target, such as a peer's."""
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{measure:<58} {value:>16}  {target:<22} {verdict}".rstrip(), flush=True)
