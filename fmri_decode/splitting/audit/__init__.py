"""These detectors find what belongs together though nothing in the files says so. They decide no split."""
