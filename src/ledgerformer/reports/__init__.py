"""Findings and figures, for people: as text, HTML and JSON."""
