"""Private, but for what ``streameval`` exports. Summaries that grow by batches and merge."""
