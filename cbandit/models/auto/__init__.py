"""The `auto` model, which mixes a forest, a GP and linear models by how well each has predicted. See docs/auto.md."""
