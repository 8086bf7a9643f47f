"""Action spaces and the distributions that policies put on them."""
