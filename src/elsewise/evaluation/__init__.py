"""Off-policy evaluation: targets, passes over the log, intervals and the verdict."""
