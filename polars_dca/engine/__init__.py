"""Read the source, and run the aggregations that a call requests in as few passes as possible."""
