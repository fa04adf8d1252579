"""Carries what a policy has learned in earlier tasks into a new one, for `carry: learned`."""
