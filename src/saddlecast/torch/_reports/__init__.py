"""What is found about a network, and the page that shows it."""
