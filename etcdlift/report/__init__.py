"""What commands and flows hand back, and the ways to show it."""
