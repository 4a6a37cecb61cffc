"""Tables as people save them: from a file to text cells, and from those to typed columns."""
