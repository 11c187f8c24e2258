"""The HTML reports that the commands write, and the source paper's figures."""
