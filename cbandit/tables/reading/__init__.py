"""Reads files and data frames into tables, in two steps.

`formats.read_grid` and `frames.frame_grid` give a `Grid`: named columns of cells, as they were stored.
`Sheet.interpret` then decides which columns are numbers, which cells are missing, and which spellings are one level.
"""
