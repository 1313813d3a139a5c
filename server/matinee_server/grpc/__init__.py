"""The gRPC transport: listens, authenticates, limits concurrency, and maps statuses."""
