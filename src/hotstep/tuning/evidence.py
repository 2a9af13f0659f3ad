"""What is known of the script before any change is tried: the scout's facts, and a profile."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hotstep import views
from hotstep.model.profile import Profile
from hotstep.model.table import Row
from hotstep.model.torch_names import AUTOCAST_FAMILIES
from hotstep.tuning.trial.orders import Facts
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.loop import Loop

OPTIMIZER = "optimizer"
_WITHOUT_PROFILE = 0.25  # enough for a change to be tried


@dataclass(frozen=True)
class Evidence:
    facts: Facts
    # Of the loop, for each of AUTOCAST_FAMILIES and OPTIMIZER. None without a profile.
    shares: dict[str, float] | None = None
    findings: list[Row] = field(default_factory=list)
    run: dict[str, Any] = field(default_factory=dict)

    def share(self, *parts: str) -> float:
        if self.shares is None:
            return _WITHOUT_PROFILE
        return sum(self.shares.get(part, 0) for part in parts)

    @property
    def on_cpu(self) -> bool:
        return self.facts.device == "cpu"


def from_profile(facts: Facts, profile: Profile) -> Evidence:
    summary, loop = views.view(profile, "summary"), Loop(Attribution(profile))
    ns: Counter[str] = Counter()
    for row in views.view(loop.attribution.profile, "ops").rows:
        matches = (f for f, names in AUTOCAST_FAMILIES.items() if re.search(names, row["name"]))
        if family := next(matches, None):
            ns[family] += row["device_self_ns"] or row["self_ns"] or 0
    ns[OPTIMIZER] = round(loop.mean_of(profile.steps.optimizer_ns) or 0)
    if not loop.wall_ns:
        return Evidence(facts, None, summary.rows, summary.run)
    shares = {part: min(time / loop.wall_ns, 1) for part, time in ns.items()}
    return Evidence(facts, shares, summary.rows, summary.run)
