"""The figures of one trait's findings, and the HTML page that holds them."""
