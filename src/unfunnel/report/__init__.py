"""A result as people read it: tables, plots and the HTML page."""
