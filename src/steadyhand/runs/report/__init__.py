"""Self-contained HTML reports, and the Matplotlib figures in them."""
