"""`decode-cli annotate`: captions written by a vision-language model."""
