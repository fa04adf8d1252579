"""Decision rules, which turn a model's predictions into a choice and its probability."""
