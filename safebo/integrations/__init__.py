"""A study's gate inside other tools' loops: `gest` for Xopt, libEnsemble and optimas, and `optuna`."""
