"""Weights that have to be fitted: estimated propensities, and density ratios."""
