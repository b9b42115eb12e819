"""What the model is told about the library, and search."""
