"""Draw figures for a paper, on white: `examples` of decoded pictures and film, and training `curves`."""
