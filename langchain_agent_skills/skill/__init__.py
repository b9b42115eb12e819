"""What a skill is. No LangChain imports."""
