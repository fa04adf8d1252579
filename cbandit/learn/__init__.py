"""Learning algorithms that the models share. They work on plain arrays, and know nothing of arms' names or files."""
