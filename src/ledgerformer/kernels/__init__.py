"""The `timeline` encoder's work on a CPU, compiled. Its layers are so narrow that torch waits on memory."""
