"""Files and DataFrames as blocks of named cells, and those cells as numbers, labels and times."""
