"""A conversation's files, where they are kept, and the record of its runs."""
