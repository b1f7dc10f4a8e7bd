"""Trees, networks and their stack: fitting, scoring, saving and loading."""
