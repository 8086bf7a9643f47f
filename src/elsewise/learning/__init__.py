"""Learners: scorer x distribution x objective x solver, and their tuning."""
