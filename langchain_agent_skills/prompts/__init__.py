"""The words that a model reads: the catalog, instructions, reports and hints."""
