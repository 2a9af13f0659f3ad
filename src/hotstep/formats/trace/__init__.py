"""torch.profiler's traces: Kineto's JSON from 2021 on, and the older profiler's bare list.

The stages can be called apart: `events.read_events` gives columns, `nesting.nest` the calls,
`device.join_launches` each kernel's launch and operator, `device.timeline` the busy and idle time,
and `assembly.build_profile` the whole Profile.
"""

import re

from hotstep.formats.source import Source
from hotstep.model.profile import Profile

# The metadata of a large job can push the events beyond the head.
_OBJECT = re.compile(r'"(traceEvents|deviceProperties|distributedInfo)"\s*:')
_LIST = re.compile(r'\[\s*\{.*"ph"\s*:', re.DOTALL)


def recognises(source: Source) -> bool:
    head = source.head_text.lstrip()
    return bool(_OBJECT.search(head) if head.startswith("{") else _LIST.match(head))


def read(source: Source) -> list[Profile]:
    from hotstep.formats.trace.assembly import build_profile  # other formats need none of this
    from hotstep.formats.trace.events import read_events

    return [build_profile(read_events(source))]
