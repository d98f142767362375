"""The input layer: all that is particular to the caller's rows. `layer` is its whole interface."""
