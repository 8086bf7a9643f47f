"""Off-policy estimators, as functions of the means of per-row terms."""
