"""Point-in-time aggregates: the inputs of the trees."""
