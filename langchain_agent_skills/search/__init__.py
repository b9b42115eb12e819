"""Ranking skills for a request, by keywords and by meaning."""
