"""How often a real model answers rightly through this package."""
