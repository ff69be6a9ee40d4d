"""The normal and the t: closed forms, EM and factor analysis."""
