"""What defines a model: its layers, loss, optimizer and their settings."""
