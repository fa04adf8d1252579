"""Learning algorithms that models share. Arrays go in and arrays come out: they know no arms' names or files."""
