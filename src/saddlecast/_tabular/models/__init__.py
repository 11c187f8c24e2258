"""The kinds of table model, and the file that stores one."""
