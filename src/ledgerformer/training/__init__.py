"""The one training loop. It imports nothing but torch and NumPy."""
