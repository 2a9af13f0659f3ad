import os
import sys

if __name__ == "__main__":
    if sys.argv[1:2] == ["run"] and not sys.flags.safe_path:
        # The current folder may have a random.py of its own. `run` puts the right one here later.
        sys.path[0] = os.path.dirname(os.path.dirname(__file__))
    from hotstep.cli import main

    raise SystemExit(main())
