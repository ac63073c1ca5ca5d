"""Layers shared by the nets. Shapes: B rows, C columns, D width, H heads."""
