"""One module per part. Each has ``jobs(device)``, which returns a list of `Job`."""
