"""Write captions from decoded embeddings, with a language model that learns from text alone. Start at `writer`."""
