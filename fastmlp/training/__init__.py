"""The epoch loop and what it drives. The same for every backend."""
