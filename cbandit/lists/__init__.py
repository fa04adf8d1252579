"""Lists of new rows: reading one for an encoder, and writing it back with its actions. No policy is known here."""
