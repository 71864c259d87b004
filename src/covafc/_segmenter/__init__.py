"""`Segmenter` and its model file format."""
