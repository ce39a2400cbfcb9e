"""This package turns a store into batches. Start reading at `store_data`."""
