"""The EM algorithm for a mixture of normals or t's. A single law is a mixture of one."""
