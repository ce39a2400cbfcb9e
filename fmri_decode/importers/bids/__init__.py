"""This package reads studies that are laid out in BIDS, with their derivatives from fMRIPrep."""
