"""Results and run folders: their layout in memory and on disk."""
