"""Running batches of seeds on threads, in processes or as a launcher's jobs."""
