"""Metrics, comparisons between arms, and checks on the inputs."""
