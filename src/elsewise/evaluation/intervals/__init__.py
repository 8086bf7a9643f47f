"""Interval methods. Each bounds a target's value, its lift, and the logged mean."""
