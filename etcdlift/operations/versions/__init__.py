"""Rolling version upgrades: which releases to pass through, where they come from, and each hop."""
