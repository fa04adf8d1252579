"""Runs experiments: reads a config, plans and executes its jobs, and writes the run's folder."""
