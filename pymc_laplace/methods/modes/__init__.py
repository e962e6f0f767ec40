"""What lies beyond the first mode: other modes, mirror images and long ridges."""
