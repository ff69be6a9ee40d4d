"""The public classes, a file each. A module whose name starts with _ holds what several share."""
