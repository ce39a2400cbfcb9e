"""Set methods' scores side by side: `comparison` computes, `layout` arranges and `formats` writes."""
