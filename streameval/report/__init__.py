"""Private, but for what ``streameval`` exports. Reports and their renderings."""
