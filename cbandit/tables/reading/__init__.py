"""Reads files and data frames into tables of cells, and works out what the cells hold."""
