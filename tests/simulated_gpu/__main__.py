"""The `hotstep` command, on a machine that has the simulated GPU."""

import tests.simulated_gpu.gpu  # noqa: F401  (before hotstep looks at torch)
from hotstep.cli import main

raise SystemExit(main())
