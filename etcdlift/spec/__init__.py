"""The cluster file: its pydantic models and its loader."""
