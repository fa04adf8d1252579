"""Agents: a reward model, a decision rule and a clock, which work on encoded contexts."""
