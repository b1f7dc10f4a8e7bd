"""Quantile forecasts of each seller's sales, and loans sized from them."""
