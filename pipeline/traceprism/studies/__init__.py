"""Several analysed runs together: scaling studies and comparisons."""
