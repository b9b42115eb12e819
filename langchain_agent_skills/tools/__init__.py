"""One spec for each tool, and the path of a run."""
