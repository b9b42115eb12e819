"""How a script runs. No LangChain imports."""
