"""Config files: their formats, the rules for each release, and the template."""
