"""`heat.eof`: the arguments, the result, and its picture."""
