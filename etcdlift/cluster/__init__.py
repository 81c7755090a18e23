"""A live cluster as one run sees it: its members, its clients, and the steps that every flow shares."""
