"""How often a real model answers rightly through each skills library."""
