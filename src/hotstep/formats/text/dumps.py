"""A profile from stacks that were each seen once."""

from hotstep.formats.stack_tree import Site, StackTree
from hotstep.model.frames import Frame, Kind
from hotstep.model.profile import Profile
from hotstep.model.run import Location, Run, ThreadStack

Threads = list[tuple[str, list[Site]]]  # a name, and its frames from the outermost in


def dump_profile(threads: Threads, run: Run, notes: list[str]) -> Profile:
    tree = StackTree[Site]()
    stacks = []
    for name, sites in threads:
        tree.add(tree.stack([Site(Frame(Kind.THREAD, name)), *sites]), "stack_samples", 1)
        places = [Location(site.frame.name, site.frame.file, site.line) for site in sites[::-1]]
        stacks.append(ThreadStack(name, places))
    return tree.build(lambda site: site, run, thread_stacks=stacks, notes=notes)
