"""The experiments of the papers, each beside its published figures."""
