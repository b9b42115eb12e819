"""Code that runs in the supervisor process, between the host and a script.

Every run pays for its start-up, so it imports only the cheapest parts of the standard library.
"""
