"""The leader's part in learning sizes: it asks the metrics API, and writes the records. No placement waits for it."""
