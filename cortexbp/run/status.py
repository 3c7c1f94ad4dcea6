CONVERGED, OSCILLATING, UNSETTLED, IMPOSSIBLE = "converged", "oscillating", "unsettled", "impossible"
