"""Private, but for what ``streameval`` exports. Windows, thresholds, and the ledger of files."""
