"""Reading and writing files: models, IDX arrays and pictures."""
