"""The problems that policies are tested on. Simulators, tables and twins are played, and logs are evaluated."""
