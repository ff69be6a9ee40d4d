"""The skew normals and the skew-t."""
