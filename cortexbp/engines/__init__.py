"""The engines that move a circuit: rate units, other update rules, and spiking neurons."""
