"""The calls that users make. Each command is a thin layer over one of them."""
