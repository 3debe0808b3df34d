"""The shell around the decisions: it watches, reads the cache, and makes the requests."""
