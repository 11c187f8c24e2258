"""What is known of least squares on one centred Gaussian class, from Sabelli (arXiv:2607.00207)."""
