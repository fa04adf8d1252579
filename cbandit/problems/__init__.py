"""What policies are put to: simulators, tables and twins are played, and logs are evaluated."""
