"""One folder for each operation, or for a few that share their logic: its plan, its work and its words."""
