"""Real models, fetched on demand, and the measurements that Fusewright is judged by."""
