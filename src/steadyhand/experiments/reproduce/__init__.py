"""The three experiments of Song, Slotine and Pham (arXiv 2311.03669), on our tasks."""
