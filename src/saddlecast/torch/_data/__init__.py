"""Images and labels, from tensors, data sets and folders."""
