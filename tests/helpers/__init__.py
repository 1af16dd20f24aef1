"""What the tests share: model builders, oracles and a runner for the command line."""
