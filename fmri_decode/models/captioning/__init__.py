"""Writing captions from decoded embeddings, with a language model that learns from text alone."""
