"""Parameters, outputs, units and priors in the user's words, shared by studies and table tasks."""
