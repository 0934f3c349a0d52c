"""The types of what models and jobs return."""
