"""Why an example has its score: reasons in terms of raw inputs, and the events that mattered."""
