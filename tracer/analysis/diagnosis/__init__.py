"""Findings: what costs a job time, with evidence. `checks.examine` runs them all."""
