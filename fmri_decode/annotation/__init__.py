"""This package implements `decode-cli annotate`, in which a vision-language model writes captions."""
