"""How skills reach an agent: the toolkit, the middleware and the graph."""
