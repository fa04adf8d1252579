"""Runs the command line for `python -m cbandit`."""

from cbandit.cli import main

main()
