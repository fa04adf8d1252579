"""What a policy learns about one task from earlier ones."""
