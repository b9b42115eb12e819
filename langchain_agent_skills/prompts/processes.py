"""What a model reads about background processes."""

NOT_OFFERED = "This runner cannot keep a process in the background. Start it and use it within one command."
