"""`hotstep tune`. This file imports nothing, since every trial loads it before the script."""
