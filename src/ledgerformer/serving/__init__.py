"""Scoring one decision at a time, from a store of each customer's state."""
