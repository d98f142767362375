"""The caller's rows and targets: checking them, and walking through them."""
