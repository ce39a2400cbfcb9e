"""This package makes and scores SynMind's two-alternative human study of two methods' pictures."""
