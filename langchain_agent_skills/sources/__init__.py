"""Where skills come from, and which of them a caller gets."""
