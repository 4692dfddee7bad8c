"""Speed, measured beside a peer in alternating runs. `make bench` runs them all."""
