"""Private. The silhouette: bounds, blocks and sampling. docs/silhouette.md has the method."""
