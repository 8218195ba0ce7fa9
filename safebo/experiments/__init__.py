"""Running rules on tasks: one run, sweeps over seeds, and their results."""
