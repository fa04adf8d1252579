"""The problems that policies are played or evaluated on."""
