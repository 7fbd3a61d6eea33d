"""Reviews on their way to a model: readers, `prepare`, DATA on disk, and shards in memory."""
