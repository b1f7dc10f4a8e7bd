"""Torch modules. They import nothing but torch and NumPy."""
