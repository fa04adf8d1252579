"""Agents: policies that work on encoded contexts, most of them a reward model paired with a decision rule."""
