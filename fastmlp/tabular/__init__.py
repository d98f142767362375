"""Tables: reading files, and models that take data frames."""
