"""Copulas and margins: how features depend on each other, and how each is distributed."""
