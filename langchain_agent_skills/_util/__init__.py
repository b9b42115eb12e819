"""Plumbing that knows nothing of skills."""
