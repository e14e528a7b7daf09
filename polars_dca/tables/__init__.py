"""The result of each method: its schema, its aggregations and how its rows are computed."""
