"""Reading the requested columns of a file or data frame of any supported format."""
