"""How skills reach an agent."""
