"""The aggregations that metrics request. This is the only code that reads the engine's rows."""
