"""Policies: the context encoder, the scorers and the policy file."""
