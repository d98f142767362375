"""Matrix products: one generator of register tiles, and the loops around them."""
