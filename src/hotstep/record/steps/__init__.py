"""Finds steps and samples. `finder` cuts time into stretches, `rule` makes steps of them, and
`book` records each step."""
