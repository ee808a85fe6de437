"""Tables of text, and workbooks: finding their columns and reading their cells."""
