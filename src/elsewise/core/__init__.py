"""Types, contracts, result records and errors that every layer shares."""
